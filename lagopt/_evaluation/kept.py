"""The outputs of one pass over the data, and their concatenation."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

from torch import Tensor

from .._batches import (
    SHAPE_ERRORS,
    NotConcatenable,
    as_one_batch,
    combine,
    concatenate,
    count_rows,
    has_rows,
    map_tensors,
    shared,
    tensors_in,
)
from .outputs import Outputs
from .ragged import Jagged
from .reads import version_of


class _Unreadable:
    """Stands for a part of the outputs that cannot be concatenated. A term that reads it fails."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


class Ragged(NamedTuple):
    """The context to call a term on jagged tensors in, and the first output with the same parts jagged."""

    operations: Jagged
    first: Any


class KeptOutputs:
    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self.rows: list[int] = []
        self._ends: list[Any] = []
        self._kept: list[Any] = []
        self._versions: list[tuple[Tensor, int]] = []
        self._pair: tuple[Any, int] | None = None

    @property
    def first(self) -> Any:
        return self._kept[0] if self._kept else _Unreadable()

    @property
    def is_whole(self) -> bool:
        """Whether every output was kept, and the model has not written a later one over it."""
        unchanged = all(version_of(tensor) == version for tensor, version in self._versions)
        return unchanged and len(self._kept) == len(self.rows)

    def add(self, batch: object, output: object | None) -> None:
        self.rows.append(count_rows(batch))
        self._ends[1:] = [batch]
        # A term cannot differentiate one concatenated tensor by another, so outputs with a graph are no use.
        if output is not None and all(tensor.grad_fn is None for tensor in tensors_in(output)):
            self._kept.append(map_tensors(output, lambda tensor: tensor))  # The model may refill its dict.
            self._versions += [(tensor, version_of(tensor)) for tensor in tensors_in(output)]

    def run_first_and_last_as_one(self) -> None:
        """Among batches of one size, a layer's width would pass for the rows, and a count for a constant."""
        first, last = self._ends
        for pair in ([first, last], [first, first]) if self.is_whole else ():
            with suppress(NotConcatenable, *SHAPE_ERRORS):
                batch = as_one_batch(pair)
                self._pair = self._outputs.of(batch), count_rows(batch)
                return

    def concatenated(self, *, trusts_equal: bool) -> tuple[Any, Ragged | None]:
        """The output for all rows, and what a term needs if parts of it are jagged.

        A part with no rows is kept if it is one object in all outputs or, with `trusts_equal`, equal in all.
        """
        jagged, made = Jagged(), set()

        def without_rows(leaves: Sequence[Any]) -> Any:
            first = leaves[0]
            if trusts_equal or (isinstance(first, str) and all(isinstance(each, str) for each in leaves)):
                with suppress(NotConcatenable, TypeError):
                    return shared(leaves)
            is_one = all(leaf is first for leaf in leaves) and not isinstance(first, Number)
            return first if is_one else _Unreadable()

        def ragged(leaves: Sequence[Any]) -> Any:
            are_tensors = all(isinstance(leaf, Tensor) and leaf.dim() > 1 for leaf in leaves)
            if (
                are_tensors
                and all(map(has_rows, leaves, self.rows))
                and len({t.shape[2:] for t in leaves}) == 1
            ):
                made.add(id(leaves[0]))
                return jagged.of(leaves)
            return without_rows(leaves)

        first, *rest = self._kept
        if self._pair is not None:
            rows = [self.rows[0], self._pair[1]]
            first = combine(
                [first, self._pair[0]],
                lambda leaves: leaves[0] if all(map(has_rows, leaves, rows)) else without_rows(leaves),
                rows,
            )
        output = concatenate([first, *rest], self.rows, ragged)
        if not made:
            return output, None
        return output, Ragged(
            jagged, map_tensors(self.first, lambda t: jagged.of([t]) if id(t) in made else t)
        )
