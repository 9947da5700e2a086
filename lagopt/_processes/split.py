"""Each process runs the model on its part of a training batch, and all get the whole batch's output.

A tensor of the output that has the rows first is concatenated. Any other part must be the same on all
processes. If it is not, or the model mixes its rows, they all run whole batches, which is as right and no
faster. Verdicts never split.
"""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .._batches import (
    SHAPE_ERRORS,
    are_equal,
    combine,
    count_rows,
    has_rows,
    leaves_of,
    map_tensors,
    tensors_in,
)
from .._checkpoint import digest
from .._modes import modes_of, set_modes
from .._randomness import RandomStream
from .communicator import Communicator
from .global_batch import GlobalBatch
from .shards import FEWEST_ROWS, Part, whole

_NOT_CONCATENABLE = (
    "The model's outputs on parts of a batch cannot be concatenated. Put the rows first in every tensor, and "
    "compute losses, sums and maxima over rows in the terms."
)


class SplitModel:
    """`batch` and `output` are those of the first pass, which was whole. They show which parts are rows."""

    def __init__(self, model: nn.Module, communicator: Communicator, batch: Any, output: Any) -> None:
        self._model, self._communicator = model, communicator
        self._splits = communicator.count > 1 and not any(
            isinstance(leaf, PackedSequence) for leaf in leaves_of(batch)
        )
        self._has_split = False
        if self._splits:
            self._cut, self._first_rows = _with_rows(batch), count_rows(batch)
            self._first = leaves_of(map_tensors(output, Tensor.detach), [self._first_rows])
            # Nothing is drawn from the run's stream, so the batches are shuffled as in one process.
            self._seed = torch.initial_seed()
            mixes_rows = _mixes_rows(model, batch, communicator.device)
            if any(communicator.every("the trial of a split", mixes_rows)):
                self._stop_splitting(_NOT_CONCATENABLE)

    def __call__(self, batch: Any, number: int) -> Any:
        """`number` keys this process's own noise, so that its rows do not get the dropout of the others'."""
        communicator = self._communicator
        part = self._part_of(batch) if self._splits else None
        if part is None:
            return self._model(whole(batch))
        output, reason, rows = None, _NOT_CONCATENABLE, part.rows[communicator.rank]
        try:
            with RandomStream(hash((self._seed, number, communicator.rank)), communicator.device):
                output = self._model(part.own)
        except SHAPE_ERRORS as error:
            if self._has_split:  # Only the first try may blame the split.
                raise
            reason = f"The model raises {error!r} on a part of a batch. Let forward take any number of rows."
        self._has_split = True
        is_rows, rest = self._outline(leaves_of(output, [rows]), rows)
        gathered = GlobalBatch(communicator, output, rows, is_rows, (part.rows, rest))
        if any(theirs != part.rows for theirs, _ in gathered.notes):
            raise ValueError(
                "The processes have batches of different lengths at one step. Give all the same batches, or "
                "wrap each one's own in Processes.sharded(...)."
            )
        if gathered.is_complete and rest is not None and all(theirs == rest for _, theirs in gathered.notes):
            return gathered.joined()
        output = self._model(whole(batch))
        self._stop_splitting(reason)
        return output

    def _stop_splitting(self, reason: str) -> None:
        self._splits = False
        if self._communicator.writes:
            warnings.warn(
                f"Every process runs whole batches, so several are no faster than one. {reason}", stacklevel=2
            )

    def _part_of(self, batch: Any) -> Part | None:
        if isinstance(batch, Part):
            return batch
        total, rank, count = count_rows(batch), self._communicator.rank, self._communicator.count
        if total < FEWEST_ROWS * count or _with_rows(batch) != self._cut:
            return None
        cuts = [slice(each * total // count, (each + 1) * total // count) for each in range(count)]
        return Part(
            _rows_of(batch, cuts[rank]), [each.stop - each.start for each in cuts], self._communicator
        )

    def _outline(self, leaves: list[Any], rows: int) -> tuple[list[bool], list[str] | None]:
        """Which leaves are rows, and digests of the figures of the weights. None if there is any other."""
        is_rows, rest = [False] * len(leaves), []
        if len(leaves) != len(self._first):
            return is_rows, None
        for place, (leaf, first) in enumerate(zip(leaves, self._first, strict=True)):
            if isinstance(leaf, Tensor) and has_rows(leaf, rows) and has_rows(first, self._first_rows):
                is_rows[place] = True
            elif isinstance(leaf, Tensor) and leaf.requires_grad:
                rest.append(digest(leaf))
            elif not are_equal([first, leaf]):
                return is_rows, None
        return is_rows, rest


def _with_rows(batch: Any) -> list[bool]:
    rows = count_rows(batch)
    return [has_rows(leaf, rows) for leaf in leaves_of(batch, [rows])]


def _rows_of(batch: Any, which: slice) -> Any:
    rows = count_rows(batch)
    return combine([batch], lambda leaf: leaf[0][which] if has_rows(leaf[0], rows) else leaf[0], [rows])


@torch.no_grad()
def _mixes_rows(model: nn.Module, batch: Any, device: torch.device) -> bool:
    """Whether the batch's second half has other outputs when it is run alone. Noisy values show nothing."""
    rows, modes = count_rows(batch), modes_of(model)
    if rows < 2 * FEWEST_ROWS:
        return False
    half = slice(rows // 2, None)
    model.eval()
    try:
        with RandomStream(0, device), torch.autocast(device.type, enabled=False):
            first, again, alone = (
                tensors_in(map_tensors(model(each), Tensor.clone))
                for each in (batch, batch, _rows_of(batch, half))
            )
        return any(
            _are_close(one, two) and not _are_close(one[half], part)
            for one, two, part in zip(first, again, alone, strict=True)
            if has_rows(one, rows) and has_rows(part, rows - rows // 2)
        )
    except SHAPE_ERRORS:
        return False  # If the model refuses parts, the first step says so.
    finally:
        set_modes(modes)


def _are_close(one: Tensor, other: Tensor) -> bool:
    """Loosely, since a GPU picks its kernels by the batch's length."""
    if one.shape != other.shape or not one.is_floating_point() or not one.numel():
        return torch.equal(one, other)
    slack = max(1e-3, torch.finfo(one.dtype).eps ** 0.5) * float(one.nan_to_num(0.0, 0.0, 0.0).abs().max())
    return torch.allclose(one, other, rtol=0, atol=slack, equal_nan=True)
