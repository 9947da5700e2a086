"""The default networks, and how a user's own take their place."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from ._precision import without_autocast

Network = nn.Module | Callable[[int, int], nn.Module]
"""A torch module from a batch of vectors to a batch of vectors, or `make(n_inputs, n_outputs)` for one."""


def perceptron(*widths: int, activation: type[nn.Module] = nn.SiLU) -> nn.Sequential:
    linears = [nn.Linear(inputs, outputs, dtype=torch.float32) for inputs, outputs in pairwise(widths)]
    layers = [part for linear in linears for part in (linear, activation())]
    return nn.Sequential(*layers[:-1])


class Detector(nn.Module):
    """A network for finding the groups in z: a ReLU perceptron, plus a broken line over each coordinate.

    An encoder learns to hide the groups wherever its adversary is blind. Smooth or narrow networks miss
    small clusters, and any perceptron is slow to see the thin bands in one coordinate that trees find.
    """

    KNOTS = 33
    REACH = 4.0

    first_knot: Tensor

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.perceptron = perceptron(n_inputs, 128, 128, n_outputs, activation=nn.ReLU)
        self.heights = nn.Parameter(torch.zeros(n_inputs * self.KNOTS, n_outputs, dtype=torch.float32))
        self.register_buffer("first_knot", torch.arange(n_inputs) * self.KNOTS, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        last = self.KNOTS - 1
        place = ((inputs + self.REACH) * (last / (2 * self.REACH))).nan_to_num().clamp(0, last - 1e-3)
        knot = place.detach().long()
        left = (knot + self.first_knot).flatten()
        below, above = (self.heights.index_select(0, at).view(*inputs.shape, -1) for at in (left, left + 1))
        lines = torch.lerp(below, above, (place - knot)[:, :, None])
        logits: Tensor = self.perceptron(inputs) + lines.sum(1)
        return logits


class Smoothing(nn.Module):
    """Blurs logits over neighbouring knots, so that each learns from the rows of the others too.

    The blur can be undone, so it slows down sharp guesses and rules none out.
    """

    blur: Tensor

    def __init__(self, n_knots: int) -> None:
        super().__init__()
        knots = torch.arange(n_knots, dtype=torch.float32)
        apart = knots[:, None] - knots
        blur = (-((apart / 1.5) ** 2) / 2).exp() + 0.2 * torch.eye(n_knots, dtype=torch.float32)
        self.register_buffer("blur", blur / blur.norm(dim=0), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        return logits @ self.blur


def build(
    given: Network | None, n_inputs: int, hidden: tuple[int, ...], n_outputs: int, role: str
) -> nn.Module:
    """The user's network, in float32 and tried once so that a misfit is named, or else a perceptron."""
    if given is None:
        return perceptron(n_inputs, *hidden, n_outputs)
    network = in_float32(given if isinstance(given, nn.Module) else given(n_inputs, n_outputs))
    needs = (
        f"The {role} must map {n_inputs} numbers a row to {n_outputs}. Give it as a function "
        "(n_inputs, n_outputs) -> module to have it sized for you."
    )
    device = next((parameter.device for parameter in network.parameters()), None)
    try:
        with torch.no_grad(), without_autocast(), evaluating(network):
            tried = network(torch.zeros(2, n_inputs, dtype=torch.float32, device=device))
    except RuntimeError as error:
        raise ValueError(f"{needs} It failed with: {error}") from error
    if not isinstance(tried, Tensor) or tried.shape != (2, n_outputs):
        raise ValueError(f"{needs} It returned {getattr(tried, 'shape', type(tried).__name__)} for 2 rows.")
    return network


def in_float32(module: nn.Module) -> nn.Module:
    """Converts it in place. Beside float32 weights, a buffer of another type is meant to be so, and stays."""
    weights = [each for each in module.parameters() if each.is_floating_point()]
    is_float32 = weights and all(each.dtype == torch.float32 for each in weights)
    return module if is_float32 else module.float()


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Each submodule gets its own mode back: a frozen one may be in evaluation mode on purpose."""
    was_training, modes = network.training, [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)
        for module, training in modes:
            module.training = training


def one_hot(index: Tensor, size: int) -> Tensor:
    """As floats, and without the range check for which torch's own asks the device."""
    return marked(index[:, None], size)


def marked(slots: Tensor, size: int) -> Tensor:
    """For each row, `size` zeros with a 1 in each of its slots."""
    return torch.zeros(len(slots), size, dtype=torch.float32, device=slots.device).scatter_(1, slots, 1.0)
