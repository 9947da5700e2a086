"""Whatever the caller passed, in memory or on disk, as one part of bounded size after another."""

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

from .._features import as_frame, find_columns, normalise_ids
from .._model.task import Rows, Task
from .._progress import bar
from .._table import Table
from . import inputs

_ROWS_IN_MEMORY_A_PART = 262_144


@dataclass(frozen=True)
class Part:
    """Some rows of a table.

    Attributes:
        positions: Of the rows in the whole table.
        ids: Each row's id as text, or else its position.
        stretch: Which rows these are, for a message. It is empty if they are all.
    """

    frame: pd.DataFrame
    sensitive: pd.DataFrame | None
    labels: pd.Series[Any] | None
    positions: NDArray[np.int64]
    ids: NDArray[Any]
    stretch: str = ""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: NDArray[Any] | slice) -> Part:
        return Part(*(_taken(each, which) for each in self._per_row()))

    @classmethod
    def joined(cls, parts: Sequence[Part]) -> Part:
        if len(parts) == 1:
            return parts[0]
        return cls(*map(_joined, zip(*(part._per_row() for part in parts), strict=True)))

    def coded(self, task: Task, person: NDArray[Any] | None = None) -> Rows:
        classes = None if task.label is None or self.labels is None else task.label.encode(self.labels)
        return task.coded(self.frame, self.sensitive, classes, person)

    def priorities(self) -> NDArray[np.uint64]:
        """A number for each row that is as good as random, and the same for all rows of a person."""
        return pd.util.hash_array(self.ids, categorize=False)

    def _per_row(self) -> tuple[Any, ...]:
        return self.frame, self.sensitive, self.labels, self.positions, self.ids


@dataclass(frozen=True)
class Parts:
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

    def read(self, stage: str, rows: int | None = None) -> Iterator[Part]:
        """One pass, under a progress bar that is named for the `stage`."""
        with bar(None, stage, "row", self.progress, rows) as counted:
            for part in self._from_disk() if isinstance(self.X, Table) else self._from_memory():
                yield part
                counted.update(len(part))

    def _from_memory(self) -> Iterator[Part]:
        whole = self._part(as_frame(self.X), self.y, 0)
        for start in range(0, len(whole), _ROWS_IN_MEMORY_A_PART):
            part = whole[start : start + _ROWS_IN_MEMORY_A_PART]
            yield dataclasses.replace(part, stretch=_stretch(start, len(part), len(part) == len(whole)))

    def _from_disk(self) -> Iterator[Part]:
        if self.sensitive_features is not None or not isinstance(self.y, str | None):
            raise ValueError("For a Table, name its own columns: y='label', and sensitive=[...].")
        ids = [] if self.id_column is None else [self.id_column]
        start = 0
        chunks = dataclasses.replace(self.X, text_columns=[*self.X.text_columns, *ids])
        for chunk, after in pairwise(chain(chunks, [None])):
            assert chunk is not None
            stretch = _stretch(start, len(chunk), is_all=not start and after is None)
            with saying(stretch):
                frame = as_frame(chunk)
                y = None if self.y is None else frame.pop(find_columns(frame, [self.y])[0])
                part = self._part(frame, y, start)
            yield dataclasses.replace(part, stretch=stretch)
            start += len(part)

    def _part(self, frame: pd.DataFrame, y: Any, start: int) -> Part:
        sensitive = None
        if self.sensitive is not None:
            sensitive = inputs.sensitive_columns(frame, self.sensitive, self.sensitive_features)
        positions = ids = np.arange(start, start + len(frame))
        if self.id_column is not None:
            ids = normalise_ids(frame[find_columns(frame, [self.id_column])[0]])
        return Part(frame, sensitive, None if y is None else inputs.label_column(frame, y), positions, ids)


@contextmanager
def saying(where: str) -> Iterator[None]:
    """A message that counts or numbers some of the rows must not pass them for the table's."""
    try:
        yield
    except ValueError as error:
        if not where:
            raise
        raise ValueError(f"{where}: {error}") from error


def _stretch(start: int, count: int, is_all: bool) -> str:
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
