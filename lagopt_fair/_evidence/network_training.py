"""Adam on a small ReLU perceptron, with the backward pass written out.

A probe takes thousands of steps of a third of a millisecond's arithmetic each. Autograd, modules and an
optimiser that visits each parameter would make that four times as long.
"""

import torch
from torch import Tensor, nn


class FlatPerceptron:
    """Trains the linear layers of `network` in place. Their weights become views of one buffer."""

    def __init__(self, network: nn.Module) -> None:
        linears = [each for each in network.modules() if isinstance(each, nn.Linear)]
        parameters = [part for each in linears for part in (each.weight, each.bias)]
        self.flat = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(self.flat, parameters)
        self._gradient, self._mean, self._square = (torch.zeros_like(self.flat) for _ in range(3))
        pieces = self._gradient.split([each.numel() for each in parameters])
        gradients = [piece.view_as(each) for piece, each in zip(pieces, parameters, strict=True)]
        self._layers = [(each.weight.detach(), each.bias.detach()) for each in linears]
        self._gradients = list(zip(gradients[::2], gradients[1::2], strict=True))
        self._inputs: list[Tensor] = []
        self._steps = 0

    def forward(self, inputs: Tensor) -> Tensor:
        self._inputs = []
        for weight, bias in self._layers:
            self._inputs.append(inputs.relu_() if self._inputs else inputs)
            inputs = torch.addmm(bias, inputs, weight.T)
        return inputs

    def step(self, slope: Tensor, lr: float, betas: tuple[float, float] = (0.9, 0.99)) -> None:
        """`slope` is the loss's gradient in the outputs of the last `forward`."""
        for index in reversed(range(len(self._layers))):
            of_weight, of_bias = self._gradients[index]
            torch.mm(slope.T, self._inputs[index], out=of_weight)
            torch.sum(slope, 0, out=of_bias)
            if index:
                slope = (slope @ self._layers[index][0]).mul_(self._inputs[index].sign_())
        self._steps += 1
        self._mean.lerp_(self._gradient, 1 - betas[0])
        self._square.lerp_(self._gradient.square_(), 1 - betas[1])
        spread = (self._square / (1 - betas[1] ** self._steps)).sqrt_().add_(1e-8)
        self.flat.addcdiv_(self._mean, spread, value=-lr / (1 - betas[0] ** self._steps))
