"""Each process runs the model on its part of a batch, and all of them get the whole batch's output.

The terms then see what they would in one process, so a gap, a maximum or a ratio needs no rule of its own.
"""

import warnings
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._batches import combine, count_rows, leaves_of
from .._modes import modes_of, set_modes
from .._randomness import RandomStream
from .group import Group
from .serialisation import as_bytes

_FEWEST_ROWS = 2  # BatchNorm refuses one
_TRIAL_ROWS = 2 * _FEWEST_ROWS


class Kind(Enum):
    """How the parts of one leaf of the output make the whole."""

    ROWS = "joined"
    MEAN = "averaged by rows, which also fits a function of the weights alone"
    SAME = "kept"


class SplitModel:
    """A batch that cannot be split is run whole on every process, which is as right and no faster."""

    def __init__(self, model: nn.Module, group: Group, device: torch.device, first_batch: Any) -> None:
        self._model, self._group, self._device = model, group, device
        self._cut = _with_rows(first_batch)
        self._kinds: list[Kind] | None = None
        if count_rows(first_batch) >= _TRIAL_ROWS:
            self._kinds = group.first("the trial of a split", _trial(model, first_batch, device))
            if self._kinds is None and group.rank == 0:
                warnings.warn(
                    "The model's output on a batch is not its outputs on parts of the batch, joined. So "
                    "every process runs whole batches, and several are no faster than one. Put the rows "
                    "first in every tensor, and compute sums, ratios and maxima over rows in the terms.",
                    stacklevel=2,
                )

    def __call__(self, batch: Any, noise: RandomStream) -> Any:
        """`noise` is this process's own, so that its rows do not get the dropout of the others'."""
        rows, group = count_rows(batch), self._group
        if self._kinds is None or rows < _FEWEST_ROWS * group.count or _with_rows(batch) != self._cut:
            return self._model(batch)
        edges = [rank * rows // group.count for rank in range(group.count + 1)]
        with noise:
            output = self._model(_rows_of(batch, slice(*edges[group.rank : group.rank + 2])))
        whole = self._joined(leaves_of(output), self._kinds, np.diff(edges).tolist())
        if whole is None:
            return self._model(batch)
        remaining = iter(whole)
        return combine([output], lambda _: next(remaining))

    def _joined(self, leaves: list[Any], kinds: list[Kind], rows: list[int]) -> list[Any] | None:
        rank = self._group.rank
        mine = _outline(leaves, kinds, rows[rank])
        needs_gradient = [isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves]
        told = self._group.every("the model's output", (rows, mine, needs_gradient))
        if any(theirs != rows for theirs, _, _ in told):
            raise ValueError(
                "The processes have batches of different lengths at one step. Give all the same batches, or "
                "wrap each one's own in Processes.sharded(...)."
            )
        if mine is None or any(theirs != mine for _, theirs, _ in told):
            return None
        sent = [index for index, kind in enumerate(kinds) if kind is not Kind.SAME]
        parts = self._parts([leaves[i] for i in sent], [kinds[i] for i in sent], rows) if sent else []
        whole = list(leaves)
        for index, each in zip(sent, parts, strict=True):
            own = leaves[index]
            if not own.requires_grad and any(theirs[index] for _, _, theirs in told):
                own = own.detach().requires_grad_()
            each[rank] = _ForAll.apply(own, len(rows))  # type: ignore[no-untyped-call]
            whole[index] = _whole(each, kinds[index], rows)
        return whole

    def _parts(self, leaves: list[Tensor], kinds: list[Kind], rows: list[int]) -> list[list[Tensor]]:
        """For each leaf, its value on each process. They travel as one vector of bytes."""
        longest = [
            torch.cat([leaf, leaf[: max(rows) - len(leaf)]]) if kind is Kind.ROWS else leaf
            for leaf, kind in zip((leaf.detach() for leaf in leaves), kinds, strict=True)
        ]
        flat = torch.cat([as_bytes(leaf).to(self._device) for leaf in longest])
        pieces = [each.split([leaf.nbytes for leaf in longest]) for each in self._group.gathered(flat)]
        found = []
        for like, kind, theirs in zip(longest, kinds, zip(*pieces, strict=True), strict=True):
            parts = [each.to(like.device, copy=True).view(like.dtype).reshape(like.shape) for each in theirs]
            found.append([p[:n] for p, n in zip(parts, rows, strict=True)] if kind is Kind.ROWS else parts)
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


def _whole(parts: Sequence[Tensor], kind: Kind, rows: Sequence[int]) -> Tensor:
    if kind is Kind.ROWS:
        return torch.cat(list(parts))
    return torch.stack([part * (n / sum(rows)) for part, n in zip(parts, rows, strict=True)]).sum(0)


def _outline(leaves: list[Any], kinds: list[Kind], rows: int) -> list[object] | None:
    """What must be alike on all processes, or None if the leaves are not of these kinds."""
    if len(leaves) != len(kinds):
        return None
    outline: list[object] = []
    for leaf, kind in zip(leaves, kinds, strict=True):
        if kind is Kind.SAME:
            continue
        if not isinstance(leaf, Tensor) or (kind is Kind.ROWS and leaf.shape[:1] != (rows,)):
            return None
        outline.append((str(leaf.dtype), *leaf.shape[kind is Kind.ROWS :]))
    return outline


def _has_rows(leaf: object, rows: int) -> bool:
    if isinstance(leaf, Tensor | np.ndarray):
        return leaf.shape[:1] == (rows,)
    return isinstance(leaf, list | tuple) and len(leaf) == rows


def _with_rows(batch: Any) -> list[bool]:
    rows = count_rows(batch)
    return [_has_rows(leaf, rows) for leaf in leaves_of(batch, [rows])]


def _rows_of(batch: Any, which: slice) -> Any:
    rows = count_rows(batch)
    return combine([batch], lambda leaf: leaf[0][which] if _has_rows(leaf[0], rows) else leaf[0], [rows])


@torch.no_grad()
def _trial(model: nn.Module, batch: Any, device: torch.device) -> list[Kind] | None:
    """Each leaf's kind, from a batch run whole and in two parts; None if the parts do not make the whole."""
    total = count_rows(batch)
    rows = [(total - 1) // 2, total - (total - 1) // 2]
    modes = modes_of(model)
    model.eval()
    try:
        with RandomStream(0, device):
            whole, again = leaves_of(model(batch)), leaves_of(model(batch))
            parts = [leaves_of(model(_rows_of(batch, s))) for s in (slice(rows[0]), slice(rows[0], None))]
        return [_kind(a, b, rest, rows) for a, b, *rest in zip(whole, again, *parts, strict=True)]
    except Exception:
        return None  # The whole batch has been run before, so it is the parts that the model refuses.
    finally:
        set_modes(modes)


def _kind(whole: Any, again: Any, parts: list[Any], rows: list[int]) -> Kind:
    if not isinstance(whole, Tensor):
        if all(part is whole or (isinstance(part, str | int | float) and part == whole) for part in parts):
            return Kind.SAME
    elif [part.shape for part in parts] == [(n, *whole.shape[1:]) for n in rows]:
        is_noisy = not _close(whole, again)
        if len(whole) == sum(rows) and (is_noisy or _close(whole, torch.cat(parts))):
            return Kind.ROWS
    elif whole.is_floating_point():
        if _close(whole, _whole(parts, Kind.MEAN, rows)):
            return Kind.MEAN
    elif all(torch.equal(part, whole) for part in parts):
        return Kind.SAME
    raise ValueError


def _close(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape or not one.is_floating_point() or not one.numel():
        return torch.equal(one, other)
    # A GPU picks its kernels by the batch's length, so the last third of the digits may differ.
    slack = torch.finfo(one.dtype).eps ** 0.5 * float(one.nan_to_num(0.0, 0.0, 0.0).abs().max())
    return torch.allclose(one, other, rtol=0, atol=slack, equal_nan=True)
