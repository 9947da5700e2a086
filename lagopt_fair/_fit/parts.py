"""Whatever the caller passed, in memory or on disk, as one part of bounded size after another."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
    """

    frame: pd.DataFrame
    sensitive: pd.DataFrame | None
    labels: pd.Series[Any] | None
    positions: NDArray[np.int64]
    ids: NDArray[Any]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: NDArray[Any] | slice) -> Part:
        return Part(*(_taken(each, which) for each in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence[Part]) -> Part:
        if len(parts) == 1:
            return parts[0]
        return cls(*map(_joined, zip(*(vars(part).values() for part in parts), strict=True)))

    def coded(self, task: Task, person: NDArray[Any] | None = None) -> Rows:
        classes = None if task.label is None or self.labels is None else task.label.encode(self.labels)
        return task.coded(self.frame, self.sensitive, classes, person)

    def priorities(self) -> NDArray[np.uint64]:
        """A number for each row that is as good as random, and the same for all rows of a person."""
        return pd.util.hash_array(self.ids, categorize=False)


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
            yield whole[start : start + _ROWS_IN_MEMORY_A_PART]

    def _from_disk(self) -> Iterator[Part]:
        if self.sensitive_features is not None or not isinstance(self.y, str | None):
            raise ValueError("For a Table, name its own columns: y='label', and sensitive=[...].")
        ids = [] if self.id_column is None else [self.id_column]
        start = 0
        for chunk in dataclasses.replace(self.X, text_columns=[*self.X.text_columns, *ids]):
            with among_rows(start, len(chunk)):
                frame = as_frame(chunk)
                y = None if self.y is None else frame.pop(find_columns(frame, [self.y])[0])
                part = self._part(frame, y, start)
            yield part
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
def among_rows(start: int, count: int) -> Iterator[None]:
    """A message counts and numbers the rows of one part, so past the first it must say which that is."""
    try:
        yield
    except ValueError as error:
        if not start:
            raise
        raise ValueError(f"Among rows {start + 1:,} to {start + count:,}: {error}") from error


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
