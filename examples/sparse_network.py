"""A network in which at least 80% of the first layer's weights are exactly zero."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, at_least


class Output(NamedTuple):
    error: Tensor
    weights: Tensor


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(20, 16), nn.Linear(16, 1)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Output:
        # Gradient steps never land on 0, so small weights are cut to it. They can still grow back.
        raw = self.first.weight
        weights = raw - raw.detach().clamp(-0.05, 0.05)
        hidden = nn.functional.linear(batch[0], weights, self.first.bias).tanh()
        return Output(self.second(hidden)[:, 0] - batch[1], weights)


def loss(output: Output) -> Tensor:
    return output.error.square().mean()


def share_of_zeros(output: Output) -> Tensor:
    return (output.weights == 0).float().mean()


def smallness(output: Output) -> Tensor:
    return -output.weights.abs().mean()


def batches(rows: int) -> list[tuple[Tensor, Tensor]]:
    x = torch.randn(rows, 20)
    y = x[:, 0].sin() + x[:, 1] - 0.5 * x[:, 2] + 0.1 * torch.randn(rows)
    return list(zip(x.split(128), y.split(128), strict=True))


torch.manual_seed(0)
model, training, held_out = Network(), batches(4096), batches(1024)
sparse = at_least(share_of_zeros, 0.8, name="zeros", surrogate=smallness)
solution = Problem(loss, [sparse], model=model, data=training, validation=held_out).solve(
    DescentAscent(steps=3000)
)

print(solution)
