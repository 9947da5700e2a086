"""A constraint that states no rows, such as a gap, is measured on the rows of all ranks together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._batches import SHAPE_ERRORS, combine, count_rows, leaves_of
from .._evaluation.variables import Unreadable
from .._layout import measure
from .._protocols import Constraint, Measurement
from .._randomness import RandomStream
from .ranks import Ranks


class GlobalBatch:
    """The ranks' outputs, concatenated. A part that is not rows of one shape on all ranks is unreadable.

    Only this rank's rows have a gradient. It is multiplied by the number of ranks, which
    DistributedDataParallel divides by.
    """

    def __init__(self, output: object, ranks: Ranks) -> None:
        self._output, self._parts = output, {}
        rows = count_rows(output)
        tensors = [each for each in leaves_of(output, [rows]) if isinstance(each, Tensor)]
        outline = [(each.shape[1:], each.dtype) if _are_rows(each, rows) else None for each in tensors]
        lengths, outlines = zip(*ranks.every("a call", (rows, outline)), strict=True)
        self._rows = rows
        self.output: object = Unreadable()
        if len({len(each) for each in outlines}) > 1:
            return
        for tensor, kinds in zip(tensors, zip(*outlines, strict=True), strict=True):
            if kinds[0] is not None and len(set(kinds)) == 1:
                parts = self._parts[id(tensor)] = ranks.gather(tensor, lengths)
                parts[ranks.rank] = own = tensor.view_as(tensor)
                if own.requires_grad:
                    own.register_hook(
                        lambda gradient: gradient if gradient is None else gradient * len(lengths)
                    )
        self.output = self._joined(1)

    def measure(self, name: str, constraint: Constraint[Any]) -> Measurement:
        try:
            return measure(name, constraint, self.output)
        except SHAPE_ERRORS as error:
            raise _refusal(name, "it cannot be called on their concatenated outputs") from error

    @torch.no_grad()
    def require_only_rows(
        self, constraints: Mapping[str, Constraint[Any]], ranks: Ranks, device: torch.device
    ) -> None:
        """A function of the rows alone has one value on all ranks, in whichever order they are joined."""
        for name, constraint in constraints.items():
            with RandomStream(0, device):
                value = self.measure(name, constraint).value
            with RandomStream(0, device):
                backwards = measure(name, constraint, self._joined(-1)).value
            rounding = max(1e-4, 4 * torch.finfo(value.dtype).eps) if value.is_floating_point() else 0.0
            found = ranks.every("the first call", torch.stack([value, backwards]))
            values = torch.cat([each.cpu().double() for each in found])
            if not values.allclose(values[0], rtol=rounding, atol=1e-6, equal_nan=True):
                raise _refusal(name, "it depends on the rank, as an activation from a hook does")

    def _joined(self, order: int) -> object:
        def join(leaves: Sequence[Any]) -> object:
            (leaf,) = leaves
            if id(leaf) in self._parts:
                return torch.cat(self._parts[id(leaf)][::order])
            is_local = isinstance(leaf, Tensor | np.ndarray | list | tuple | int | float)
            return Unreadable() if is_local and not isinstance(leaf, nn.Parameter) else leaf

        return combine([self._output], join, [self._rows])


def _are_rows(tensor: Tensor, rows: int) -> bool:
    return tensor.dim() > 0 and len(tensor) == rows and not isinstance(tensor, nn.Parameter)


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(
        f"Constraint '{name}' cannot be measured on the rows of all processes: {reason}. If it is a mean, "
        "return Measurement(value, rows=...). Otherwise have the model return what it needs as tensors with "
        "the rows first, whose other dimensions are the same on every rank."
    )
