"""Runs the model on rows from all over the data together, which shows what no batch of the pass need show.

A layer as wide as every batch would pass for rows. A gap between groups may be absent from every batch.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from .._batches import (
    SHAPE_ERRORS,
    NotConcatenable,
    are_equal,
    as_one_batch,
    concatenate,
    count_rows,
    has_rows,
    leaves_of,
    rows_at,
)
from .._randomness import RandomStream
from .outputs import Outputs

_FEWEST_SAMPLED = 8
# An entry of a reduction over rows may follow its own half of the batch by chance, with odds of about a half.
_ENOUGH_CHANGES = 32


class RowSample:
    """The first batch of a pass, and a row from each of the later ones, or from evenly spaced ones.

    Attributes:
        last: The latest batch.
    """

    def __init__(self) -> None:
        self.last: Any = None
        self._first: Any = None
        self._rows: list[Any] = []
        self._count, self._stride = 0, 1

    def add(self, batch: object) -> None:
        """The batch before it is sampled, so that the last one is not sampled twice."""
        if not self._count:
            self._first = batch
        elif self._count > 1 and (self._count - 2) % self._stride == 0:
            with suppress(*SHAPE_ERRORS):
                self._rows.append(_last_row(self.last))
            if len(self._rows) >= max(2 * count_rows(self._first), _FEWEST_SAMPLED):
                self._rows, self._stride = self._rows[::2], 2 * self._stride
        self.last, self._count = batch, self._count + 1

    def mixed_batches(self) -> Iterator[Any]:
        """The best first. The others are for a model that needs sorted rows, or one batch size."""
        rows = count_rows(self._first)
        with suppress(NotConcatenable, *SHAPE_ERRORS):
            yield _padded([self._first, *self._rows, _last_row(self.last)])
        with suppress(*SHAPE_ERRORS):
            yield rows_at(self._first, [row // 2 for row in range(2 * rows)])
            yield _with_rows_replaced(self._first, self.last, range(rows // 2, rows))


def _last_row(batch: object) -> Any:
    return rows_at(batch, [count_rows(batch) - 1])


def _padded(batches: Sequence[Any]) -> Any:
    """One batch, with zeros after the shorter sequences. No verdict is computed from its values."""
    rows = list(map(count_rows, batches))

    def pad(leaves: Sequence[Any]) -> Any:
        if are_equal(leaves):
            return leaves[0]
        if not all(
            isinstance(leaf, Tensor) and has_rows(leaf, n) for leaf, n in zip(leaves, rows, strict=True)
        ):
            raise NotConcatenable
        return pad_sequence([row for leaf in leaves for row in leaf], batch_first=True)

    return concatenate(batches, rows, pad)


def parts_that_follow_rows(
    outputs: Outputs, last: object, places: Collection[int], *, may_be_constant: bool
) -> set[int]:
    """Which of these leaves of the output have entries that each depend on their own row alone.

    That tells rows from a width at one batch size. Replacing half of a batch must replace that half of the
    leaf. Batches are tried until enough entries have changed; a leaf that seldom changes counts as constant.
    """
    following, changes = set(), dict.fromkeys(places, 0)
    for batch in outputs.batches() if places else ():
        rows = range(count_rows(batch))
        head, tail = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        runs = [
            leaves_of(_repeatably(outputs, _with_rows_replaced(batch, last, which)), [len(rows)])
            for which in ((), rows, head, tail)
        ]
        for place in list(changes):
            old, new, new_head, new_tail = (run[place] for run in runs)
            changes[place] += _differing(old, new, rows)
            halves = (
                (new_head, new, head),
                (new_head, old, tail),
                (new_tail, old, head),
                (new_tail, new, tail),
            )
            if any(_differing(*half) for half in halves):
                del changes[place]
            elif changes[place] >= _ENOUGH_CHANGES:
                del changes[place]
                following.add(place)
        if not changes:
            break
    return following | changes.keys() if may_be_constant else following


def _with_rows_replaced(batch: object, last: object, which: Collection[int]) -> Any:
    """By the last row of `last`, or else by the batch's own."""
    rows = range(count_rows(batch))
    with suppress(NotConcatenable):
        batch = as_one_batch([batch, last])
    final = count_rows(batch) - 1
    return rows_at(batch, [final if row in which else row for row in rows])


def _repeatably(outputs: Outputs, batch: object) -> Any:
    """With the same noise each time, and the same state if the model carries one from batch to batch."""
    modules = outputs.model.modules() if isinstance(outputs.model, nn.Module) else ()
    states = [(each, dict(each)) for module in modules for each in (vars(module), module._buffers)]
    try:
        with RandomStream(0, outputs.device):
            return outputs.of(batch)
    finally:
        for state, saved in states:
            state.update(saved)


def _differing(one: Any, other: Any, rows: Sequence[int]) -> int:
    """In how many of these rows the two differ."""
    if isinstance(one, Tensor):
        are_close = torch.isclose(one, other, equal_nan=True).reshape(len(one), -1).all(1)
        return int((~are_close[list(rows)]).sum())
    return sum(not are_equal([one[row], other[row]]) for row in rows)
