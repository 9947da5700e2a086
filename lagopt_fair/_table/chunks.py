"""Whatever the caller passed, in memory or on disk, as one chunk of bounded size after another."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import prefixed
from .._progress import bar
from .decimals import DecimalHints, DecimalMarks
from .frame import as_frame, find_columns
from .ids import normalise_ids
from .read import Table, chunks_of
from .roles import label_column, sensitive_columns

_ROWS_IN_MEMORY_A_CHUNK = 262_144


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table.

    Attributes:
        positions: Of the rows in the whole table.
        ids: Each row's id as text, or else its position.
        where: Which rows these are, for a message. It is empty if they are all.
    """

    frame: pd.DataFrame
    sensitive: pd.DataFrame | None
    labels: pd.Series[Any] | None
    positions: NDArray[np.int64]
    ids: NDArray[Any]
    where: str = ""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: NDArray[Any] | slice) -> Chunk:
        return Chunk(*(_taken(each, which) for each in self._per_row()))

    @classmethod
    def joined(cls, chunks: Sequence[Chunk]) -> Chunk:
        if len(chunks) == 1:
            return chunks[0]
        return cls(*map(_joined, zip(*(chunk._per_row() for chunk in chunks), strict=True)))

    def ids_in(self, column: str) -> NDArray[Any]:
        return normalise_ids(self.frame[find_columns(self.frame, [column])[0]])

    def priorities(self) -> NDArray[np.uint64]:
        """A number for each row that is as good as random, and the same for all rows of a person."""
        return pd.util.hash_array(self.ids, categorize=False)

    def _per_row(self) -> tuple[Any, ...]:
        return self.frame, self.sensitive, self.labels, self.positions, self.ids


@dataclass(frozen=True)
class Chunks:
    """A table with the roles of its columns. For a `Table` on disk, `y` names a column.

    Attributes:
        sensitive: The names of the sensitive columns, or None if they are not needed.
    """

    X: Any
    y: Any = None
    sensitive_features: Any = None
    sensitive: str | Sequence[str] | None = None
    id_column: str | None = None
    progress: bool | None = None
    hints: DecimalHints = dataclasses.field(default_factory=DecimalHints)

    def read(self, stage: str, rows: int | None = None) -> Iterator[Chunk]:
        """One pass, under a progress bar that is named for the `stage`."""
        with bar(None, stage, "row", self.progress, rows) as counted:
            for chunk in self._from_disk() if isinstance(self.X, Table) else self._from_memory():
                yield chunk
                counted.update(len(chunk))

    def _from_memory(self) -> Iterator[Chunk]:
        whole = self._chunk(as_frame(self.X), self.y, 0)
        marks = DecimalMarks(dataclasses.replace(self.hints, codes=[*self.hints.codes, self.id_column or ""]))
        for part in (whole.frame, whole.sensitive, whole.labels):
            if part is not None:
                marks.check_text(pd.DataFrame(part))
        for start in range(0, len(whole), _ROWS_IN_MEMORY_A_CHUNK):
            chunk = whole[start : start + _ROWS_IN_MEMORY_A_CHUNK]
            yield dataclasses.replace(chunk, where=_where(start, len(chunk), len(chunk) == len(whole)))

    def _from_disk(self) -> Iterator[Chunk]:
        if self.sensitive_features is not None or not isinstance(self.y, str | None):
            raise ValueError("For a Table, name its own columns: y='label', and sensitive=[...].")
        ids = [] if self.id_column is None else [self.id_column]
        start = 0
        table = dataclasses.replace(self.X, text_columns=[*self.X.text_columns, *ids])
        for read, after in pairwise(chain(chunks_of(table, self.hints), [None])):
            assert read is not None
            where = _where(start, len(read), is_all=not start and after is None)
            with error_context(where):
                frame = as_frame(read)
                y = None if self.y is None else frame.pop(find_columns(frame, [self.y])[0])
                chunk = self._chunk(frame, y, start)
            yield dataclasses.replace(chunk, where=where)
            start += len(chunk)

    def _chunk(self, frame: pd.DataFrame, y: Any, start: int) -> Chunk:
        sensitive = None
        if self.sensitive is not None:
            sensitive = sensitive_columns(frame, self.sensitive, self.sensitive_features)
        positions = ids = np.arange(start, start + len(frame))
        if self.id_column is not None:
            ids = normalise_ids(frame[find_columns(frame, [self.id_column])[0]])
        return Chunk(frame, sensitive, None if y is None else label_column(frame, y), positions, ids)


@contextmanager
def error_context(where: str) -> Iterator[None]:
    """Put `where` before an error's message, whose counts and row numbers are not the whole table's."""
    try:
        yield
    except ValueError as error:
        if not where:
            raise
        raise prefixed(f"{where}: ", error) from error


def _where(start: int, count: int, is_all: bool) -> str:
    return "" if is_all else f"Among rows {start + 1:,} to {start + count:,}"


def _taken(rows: Any, which: NDArray[Any] | slice) -> Any:
    if rows is None or isinstance(rows, np.ndarray):
        return None if rows is None else rows[which]
    return rows.iloc[which].reset_index(drop=True)


def _joined(pieces: Sequence[Any]) -> Any:
    if pieces[0] is None:
        return None
    return (
        np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else pd.concat(pieces, ignore_index=True)
    )
