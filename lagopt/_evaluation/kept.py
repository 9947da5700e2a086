"""The outputs of one pass over the data, and their concatenation."""

from collections.abc import Collection, Sequence
from numbers import Number
from typing import Any, NamedTuple

from torch import Tensor

from .._batches import are_equal, combine, concatenate, count_rows, has_rows, map_tensors, tensors_in
from .ragged import Jagged
from .reads import version_of


class _Unreadable:
    """Stands for a part of the outputs that cannot be concatenated. A term that reads it fails."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


class _NoRows:
    """A part of the first output, and the same part at another batch size, which it did not follow."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves


class Concatenated(NamedTuple):
    """The output for all rows, and the context to call a term in if parts of it are jagged."""

    output: Any
    jagged: Jagged | None


class KeptOutputs:
    """What the model returned for each batch so far.

    Attributes:
        rows: Of each batch.
        first_batch: The only batch that is kept.
    """

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.first_batch: Any = None
        self._kept: list[Any] = []
        self._versions: list[tuple[Tensor, int]] = []
        self._other_size: tuple[Any, int] | None = None

    @property
    def first(self) -> Any:
        return self._kept[0]

    @property
    def is_whole(self) -> bool:
        """Whether every output was kept, and the model has not written a later one over it."""
        unchanged = all(version_of(tensor) == version for tensor, version in self._versions)
        return unchanged and self.has_all

    @property
    def has_all(self) -> bool:
        return len(self._kept) == len(self.rows)

    def add(self, batch: object, output: object | None) -> None:
        if not self.rows:
            self.first_batch = batch
        self.rows.append(count_rows(batch))
        # A term cannot differentiate one concatenated tensor by another, so outputs with a graph are no use.
        if output is not None and all(tensor.grad_fn is None for tensor in tensors_in(output)):
            self._kept.append(_copy_of(output))
            self._versions += [(tensor, version_of(tensor)) for tensor in tensors_in(output)]

    def compare_with(self, output: object, rows: int) -> None:
        """Take no part for rows unless it has `rows` entries in this output, which is not one of the pass."""
        self._other_size = _copy_of(output), rows

    def trust_no_rows(self) -> None:
        self._other_size = self.first, -1

    def concatenated(self, of_weights: Collection[int] = ()) -> Concatenated:
        """A part with no rows is kept if it is one object in all outputs.

        Args:
            of_weights: The ids of the first output's tensors that were computed without the batch. Such a
                part need only be equal in all outputs.
        """
        jagged = Jagged()

        def join_others(leaves: Sequence[Any]) -> Any:
            if _are_sequences(leaves, self.rows):
                return jagged.of(leaves)
            first, *rest = [*leaves[0].leaves, *leaves[1:]] if isinstance(leaves[0], _NoRows) else leaves
            if isinstance(first, str) or id(first) in of_weights:
                is_one = are_equal([first, *rest])
            else:
                is_one = all(leaf is first for leaf in rest) and not isinstance(first, Number)
            return first if is_one else _Unreadable()

        output = concatenate([self._first_with_rows_confirmed(), *self._kept[1:]], self.rows, join_others)
        return Concatenated(output, jagged if jagged.offsets else None)

    def _first_with_rows_confirmed(self) -> Any:
        if self._other_size is None:
            return self.first
        other, rows = self._other_size[0], [self.rows[0], self._other_size[1]]
        return combine(
            [self.first, other],
            lambda leaves: leaves[0] if all(map(has_rows, leaves, rows)) else _NoRows(leaves),
            rows,
        )


def _are_sequences(leaves: Sequence[Any], rows: Sequence[int]) -> bool:
    are_tensors = all(isinstance(leaf, Tensor) and leaf.dim() > 1 for leaf in leaves)
    return are_tensors and all(map(has_rows, leaves, rows)) and len({each.shape[2:] for each in leaves}) == 1


def _copy_of(output: object) -> Any:
    """Of its containers alone, since the model may fill its dict again."""
    return map_tensors(output, lambda tensor: tensor)
