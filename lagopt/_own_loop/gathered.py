"""A constraint that states no rows, such as a gap, is measured on the rows of all ranks together."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from .._batches import SHAPE_ERRORS, count_rows, has_rows, leaves_of
from .._evaluation.accumulator import Term
from .._evaluation.variables import Unreadable
from .._layout import measure
from .._processes import Communicator, GlobalBatch
from .._protocols import Measurement
from .._randomness import RandomStream


class GatheredOutput:
    """The ranks' outputs, concatenated. A part that is not rows of one shape on all ranks is unreadable."""

    def __init__(self, output: object, ranks: Communicator) -> None:
        rows = count_rows(output)
        is_rows = [_are_rows(each, rows) for each in leaves_of(output, [rows])]
        self._ranks, self._batch = ranks, GlobalBatch(ranks, output, rows, is_rows)
        self._hides_a_part = False
        self._output = self._batch.joined(self._unless_local)

    def measure(self, name: str, constraint: Term) -> Measurement:
        try:
            return measure(name, constraint, self._output)
        except SHAPE_ERRORS as error:
            if not self._hides_a_part:
                raise
            raise _refusal(name, "it cannot be called on their concatenated outputs") from error

    @torch.no_grad()
    def require_only_rows(self, constraints: Mapping[str, Term], device: torch.device) -> None:
        """A function of the rows alone has one value on all ranks, in whichever order they are joined."""
        for name, constraint in constraints.items():
            with RandomStream(0, device):
                value = self.measure(name, constraint).value
            with RandomStream(0, device):
                backwards = measure(name, constraint, self._batch.joined(self._unless_local, -1)).value
            rounding = max(1e-4, 4 * torch.finfo(value.dtype).eps) if value.is_floating_point() else 0.0
            found = self._ranks.every("the first call", torch.stack([value, backwards]))
            values = torch.cat([each.cpu().double() for each in found])
            if not values.allclose(values[0], rtol=rounding, atol=1e-6, equal_nan=True):
                raise _refusal(name, "it depends on the rank, as an activation from a hook does")

    def _unless_local(self, leaf: object) -> object:
        is_figure = isinstance(leaf, Tensor | np.ndarray | list | tuple | int | float)
        if not is_figure or isinstance(leaf, nn.Parameter):
            return leaf
        self._hides_a_part = True
        return Unreadable()


def _are_rows(leaf: object, rows: int) -> bool:
    return isinstance(leaf, Tensor) and has_rows(leaf, rows) and not isinstance(leaf, nn.Parameter)


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(
        f"Constraint '{name}' cannot be measured on the rows of all processes: {reason}. If it is a mean, "
        "return Measurement(value, rows=...). Otherwise have the model return what it needs as tensors with "
        "the rows first, whose other dimensions are the same on every rank."
    )
