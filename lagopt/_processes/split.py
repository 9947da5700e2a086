"""Each process runs the model on its part of a batch, and all of them get the whole batch's output.

The terms then see what they would in one process, so a gap, a maximum or a ratio needs no rule of its own.
A tensor of the output that has the rows first is concatenated. Any other part must be the same on all
processes. If it is not, or the model refuses a part, they all run whole batches. Verdicts never use a split.
"""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .._batches import SHAPE_ERRORS, are_equal, combine, count_rows, has_rows, leaves_of
from .._checkpoint import digest
from .._randomness import RandomStream
from .group import Group
from .serialisation import as_bytes

_FEWEST_ROWS = 2  # BatchNorm refuses one
_NOT_CONCATENABLE = (
    "The model's outputs on parts of a batch cannot be concatenated. Put the rows first in every tensor, and "
    "compute losses, sums and maxima over rows in the terms."
)


class SplitModel:
    """A batch that cannot be split is run whole on every process, which is as right and no faster."""

    def __init__(
        self, model: nn.Module, group: Group, device: torch.device, first_batch: Any, first_output: Any
    ) -> None:
        self._model, self._group, self._device = model, group, device
        self._cut, self._first_rows = _with_rows(first_batch), count_rows(first_batch)
        self._first = [
            leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in leaves_of(first_output)
        ]
        self._splits = not any(isinstance(leaf, PackedSequence) for leaf in leaves_of(first_batch))

    def __call__(self, batch: Any, noise: RandomStream) -> Any:
        """`noise` is this process's own, so that its rows do not get the dropout of the others'."""
        total, group = count_rows(batch), self._group
        if not self._splits or total < _FEWEST_ROWS * group.count or _with_rows(batch) != self._cut:
            return self._model(batch)
        edges = [rank * total // group.count for rank in range(group.count + 1)]
        output, reason = None, _NOT_CONCATENABLE
        try:
            with noise:
                output = self._model(_rows_of(batch, slice(*edges[group.rank : group.rank + 2])))
        except SHAPE_ERRORS as error:
            reason = f"The model raises {error!r} on a part of a batch. Let forward take any number of rows."
        whole = self._gathered(None if output is None else leaves_of(output), np.diff(edges).tolist())
        if whole is None:
            output = self._model(batch)  # An error that was not about the size is raised here.
            self._stop_splitting(reason)
            return output
        remaining = iter(whole)
        return combine([output], lambda _: next(remaining))

    def _stop_splitting(self, reason: str) -> None:
        self._splits = False
        if self._group.rank == 0:
            warnings.warn(
                f"Every process runs whole batches, so several are no faster than one. {reason}", stacklevel=2
            )

    def _gathered(self, leaves: list[Any] | None, rows: list[int]) -> list[Any] | None:
        """The leaves of the whole batch's output, or None on all processes."""
        rank = self._group.rank
        mine = None if leaves is None else self._outline(leaves, rows[rank])
        needs_gradient = [isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves or ()]
        told = self._group.every("the model's output", (rows, mine, needs_gradient))
        if any(theirs != rows for theirs, _, _ in told):
            raise ValueError(
                "The processes have batches of different lengths at one step. Give all the same batches, or "
                "wrap each one's own in Processes.sharded(...)."
            )
        if leaves is None or mine is None or any(theirs != mine for _, theirs, _ in told):
            return None
        sent = [index for index, entry in enumerate(mine) if isinstance(entry, tuple)]
        for index, parts in zip(sent, self._parts([leaves[index] for index in sent], rows), strict=True):
            own = leaves[index]
            if not own.requires_grad and any(theirs[index] for _, _, theirs in told):
                own = own.detach().requires_grad_()
            parts[rank] = _ForAll.apply(own, len(rows))  # type: ignore[no-untyped-call]
            leaves[index] = torch.cat(parts)
        return leaves

    def _outline(self, leaves: list[Any], rows: int) -> list[object] | None:
        """What must be alike on all processes: a tuple for a tensor of rows, and else a digest or nothing."""
        if len(leaves) != len(self._first):
            return None
        outline: list[object] = []
        for leaf, first in zip(leaves, self._first, strict=True):
            if isinstance(leaf, Tensor) and has_rows(leaf, rows) and has_rows(first, self._first_rows):
                outline.append((str(leaf.dtype), *leaf.shape[1:]))
            elif isinstance(leaf, Tensor) and leaf.requires_grad:
                outline.append(digest(leaf))  # A figure of the weights is the same on all processes.
            elif are_equal([first, leaf]):
                outline.append(None)
            else:
                return None
        return outline

    def _parts(self, leaves: list[Tensor], rows: list[int]) -> list[list[Tensor]]:
        """For each leaf, its value on each process. They travel as one vector of bytes."""
        if not leaves:
            return []
        longest = [torch.cat([leaf, leaf[: max(rows) - len(leaf)]]).detach() for leaf in leaves]
        flat = torch.cat([as_bytes(leaf).to(self._device) for leaf in longest])
        pieces = [each.split([leaf.nbytes for leaf in longest]) for each in self._group.gathered(flat)]
        found = []
        for like, theirs in zip(longest, zip(*pieces, strict=True), strict=True):
            parts = [each.to(like.device, copy=True).view(like.dtype).reshape(like.shape) for each in theirs]
            found.append([part[:count] for part, count in zip(parts, rows, strict=True)])
        return found


class _ForAll(torch.autograd.Function):
    """Gradients are averaged, and only this process has that of its rows. So it counts for all."""

    @staticmethod
    def forward(context: Any, own: Tensor, count: int) -> Tensor:
        context.count = count
        return own.view_as(own)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.count * gradients[0], None


def _with_rows(batch: Any) -> list[bool]:
    rows = count_rows(batch)
    return [has_rows(leaf, rows) for leaf in leaves_of(batch, [rows])]


def _rows_of(batch: Any, which: slice) -> Any:
    rows = count_rows(batch)
    return combine([batch], lambda leaf: leaf[0][which] if has_rows(leaf[0], rows) else leaf[0], [rows])
