"""The outputs of one pass over the data, and their concatenation."""

from collections.abc import Collection, Sequence
from numbers import Number
from typing import Any, NamedTuple

from torch import Tensor

from .._batches import (
    are_equal,
    combine,
    concatenate,
    count_rows,
    has_rows,
    leaves_of,
    map_tensors,
    tensors_in,
)
from .mixed import RowSample
from .ragged import Jagged
from .reads import version_of
from .variables import Unreadable, Variable


class _NoRows:
    """A part of the first output that is not known to be rows, and the same part for the mixed batch."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves


class Concatenated(NamedTuple):
    """The output for all rows, and the context to call a term in if parts of it are jagged.

    If its entries are tokens or pixels, `flattened_from` is the number of rows in the model's first batch.
    """

    output: Any
    jagged: Jagged | None
    rows: int
    flattened_from: int | None = None


class KeptOutputs:
    """What the model returned for each batch so far.

    Attributes:
        rows: Of each batch.
        sample: All that is kept of the batches.
        holders: Of the variables within the terms' reach.
        written: Those variables that the pass assigned.
        may_branch: As in `ObservedForward`.
    """

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.sample = RowSample()
        self.holders: list[Any] = []
        self.written: list[Variable] = []
        self.may_branch = False
        self._kept: list[Any] = []
        self._versions: list[tuple[Tensor, int]] = []
        self._checked_first: Any = None

    @property
    def first(self) -> Any:
        return self._kept[0]

    @property
    def outputs(self) -> Sequence[Any]:
        return self._kept

    @property
    def is_whole(self) -> bool:
        """Whether every output was kept, and the model has not written a later one over it."""
        unchanged = all(version_of(tensor) == version for tensor, version in self._versions)
        return unchanged and self.has_all

    @property
    def has_all(self) -> bool:
        return len(self._kept) == len(self.rows)

    def add(self, batch: object, output: object | None) -> None:
        self.rows.append(count_rows(batch))
        # A term cannot differentiate one concatenated tensor by another, so outputs with a graph are no use.
        if output is not None and all(tensor.grad_fn is None for tensor in tensors_in(output)):
            self.sample.add(batch)
            self._kept.append(_copy_of(output))
            self._versions += [(tensor, version_of(tensor)) for tensor in tensors_in(output)]

    def doubtful(self, output: object, rows: int) -> dict[int, Any]:
        """By place, the first output's leaves that are as long as a batch, and stay so on the mixed one."""
        size = self.rows[0]
        parts = (each for each in leaves_of(self._checked(output, rows)) if isinstance(each, _NoRows))
        ids = {id(part.leaves[0]) for part in parts if all(has_rows(leaf, size) for leaf in part.leaves)}
        return {at: leaf for at, leaf in enumerate(leaves_of(self.first, [size])) if id(leaf) in ids}

    def compare_with(self, output: object, rows: int, known_rows: Collection[int] = ()) -> None:
        """A part is rows only if it has `rows` entries in the mixed batch's output, or its id is known."""
        self._checked_first = self._checked(output, rows, known_rows)

    def concatenated(self, of_weights: Collection[int] = ()) -> Concatenated:
        """A part with no rows is kept if it is one object in all outputs.

        Args:
            of_weights: The ids of the first output's leaves that were computed without the batch. Such a
                part need only be equal in all outputs.
        """
        jagged = Jagged()

        def join_others(leaves: Sequence[Any]) -> Any:
            if _are_sequences(leaves, self.rows):
                return jagged.of(leaves)
            first, *rest = [*leaves[0].leaves, *leaves[1:]] if isinstance(leaves[0], _NoRows) else leaves
            if self.may_branch and isinstance(first, str | None):
                return Unreadable()
            if isinstance(first, str) or id(first) in of_weights:
                is_one = are_equal([first, *rest])
            else:
                is_one = all(leaf is first for leaf in rest) and not isinstance(first, Number)
            return first if is_one else Unreadable()

        first = self.first if self._checked_first is None else self._checked_first
        output = concatenate([first, *self._kept[1:]], self.rows, join_others)
        return Concatenated(output, jagged if jagged.offsets else None, sum(self.rows))

    def _checked(self, output: object, rows: int, known_rows: Collection[int] = ()) -> Any:
        sizes, sizes_differ = [self.rows[0], rows], len({*self.rows, rows}) > 1

        def check(leaves: Sequence[Any]) -> Any:
            has_followed = sizes_differ and all(map(has_rows, leaves, sizes))
            return leaves[0] if has_followed or id(leaves[0]) in known_rows else _NoRows(leaves)

        return combine([self.first, output], check, sizes)


def _are_sequences(leaves: Sequence[Any], rows: Sequence[int]) -> bool:
    are_tensors = all(isinstance(leaf, Tensor) and leaf.dim() > 1 for leaf in leaves)
    return are_tensors and all(map(has_rows, leaves, rows)) and len({each.shape[2:] for each in leaves}) == 1


def _copy_of(output: object) -> Any:
    """Of its containers alone, since the model may fill its dict again."""
    return map_tensors(output, lambda tensor: tensor)
