"""The ways a column is coded. Each learns from training cells and is then frozen."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._table.cells import Cells
from .._table.frame import TableWarning
from .._table.spelling import MISSING_AMONG_NUMBERS, TRUTH, is_boolean, listed, number_key, positions
from .bins import bin_medians, learn_bins
from .dates import dates_of
from .notation import Notation, without_marks
from .numbers import numbers_of
from .plain import plain_values
from .reals import Real

MAX_CATEGORIES = 100
MIN_CATEGORY_ROWS = 5

Value = str | int | float


@dataclass(frozen=True)
class Flag:
    name: str
    keys: tuple[str, ...]  # The values coded 0 and 1.
    commoner: int  # Stands in for a value that training never showed.
    values: tuple[Value, ...] = field(default=(), compare=False)  # Each key as the table has it.

    @classmethod
    def learn(cls, cells: Cells) -> Flag:
        if is_boolean(cells.keys):
            yes = np.array([TRUTH[key] for key in cells.keys], dtype=bool)
            values = _own_values(cells, np.array([yes.argmin(), yes.argmax()]) if len(yes) else np.arange(0))
            return cls(
                cells.name, ("false", "true"), int(cells.counts[yes].sum() > cells.n_present / 2), values
            )
        values = _own_values(cells, np.array([0, len(cells) - 1]))
        return cls(cells.name, tuple(cells.keys), int(np.argmax(cells.counts)), values)

    def encode(self, column: pd.Series[Any], name: str) -> NDArray[np.int64]:
        cells = Cells.read(column, name)
        codes = cells.per_row(positions(cells.keys, self.keys), -1)
        # Other columns may move on, as a year does, but a yes and a no cannot.
        is_other = cells.per_row(~cells.are_among(TRUTH.keys() | MISSING_AMONG_NUMBERS), False)
        if self.keys == ("false", "true") and _are_most(is_other):
            raise ValueError(
                f"Column {name!r} was a yes or a no in the fit, and most of these rows hold other values "
                f"({listed([key for key in cells.keys if key not in TRUTH])}). Code it as it was."
            )
        _warn_if_mostly_new(self.name, codes < 0)
        return np.where(codes < 0, self.commoner, codes)

    def describe(self) -> tuple[str, str]:
        return "boolean", "one flag"


@dataclass(frozen=True)
class Category:
    """Codes: the kept values in order, then missing if training had any, then the pooled slot."""

    name: str
    keys: tuple[str, ...]
    has_missing: bool
    n_pooled: int
    values: tuple[Value, ...] = field(default=(), compare=False)  # Each key as the table has it.

    @classmethod
    def learn(cls, cells: Cells) -> Category:
        enough = min(MIN_CATEGORY_ROWS, max(1, len(cells.places) // 50))
        commonest = np.argsort(-cells.counts, kind="stable")[:MAX_CATEGORIES]
        kept = np.sort(commonest[cells.counts[commonest] >= enough])
        keys = tuple(cells.keys[i] for i in kept)
        return cls(cells.name, keys, cells.n_missing > 0, len(cells) - len(kept), _own_values(cells, kept))

    @property
    def size(self) -> int:
        return len(self.keys) + self.has_missing + 1

    def encode(self, column: pd.Series[Any], name: str) -> NDArray[np.int64]:
        cells = Cells.read(column, name)
        missing, pooled = len(self.keys), self.size - 1
        codes = positions(cells.keys, self.keys)
        if self.n_pooled < len(self.keys):
            _warn_if_mostly_new(self.name, cells.per_row(codes < 0, False))
        is_marker = cells.are_among(MISSING_AMONG_NUMBERS)
        return cells.per_row(np.where(codes >= 0, codes, np.where(is_marker, missing, pooled)), missing)

    def describe(self) -> tuple[str, str]:
        pooled = f", {self.n_pooled:,} rare pooled" if self.n_pooled else ""
        missing = ", one more for missing" if self.has_missing else ""
        return (
            "category",
            f"{len(self.keys)} {'category' if len(self.keys) == 1 else 'categories'}{pooled}{missing}",
        )


@dataclass(frozen=True)
class Binned:
    name: str
    edges: tuple[float, ...]
    shares: tuple[float, ...]
    has_missing: bool
    is_date: bool = False
    day_first: bool | None = None
    medians: tuple[float, ...] = field(default=(), compare=False)  # Of each bin.
    notation: Notation | None = None  # If there were bands or words among the numbers.

    def __post_init__(self) -> None:
        if isinstance(self.notation, dict):  # As a file has it.
            object.__setattr__(self, "notation", Notation.from_json(self.notation))

    @classmethod
    def learn_numbers(cls, cells: Cells) -> Binned:
        if cells.is_numeric:
            return cls._of(cells, cells.numbers, False, None)
        notation = Notation.learn(cells)
        numbers = notation.numbers(cells)
        is_number = ~np.isnan(numbers)
        return replace(cls._of(cells.only(is_number), numbers[is_number], False, None), notation=notation)

    @classmethod
    def learn_dates(cls, cells: Cells, day_first: bool | None = None) -> Binned:
        seconds, day_first = dates_of(cells, day_first)
        return cls._of(cells, seconds, True, day_first)

    @classmethod
    def _of(cls, cells: Cells, values: NDArray[np.float64], is_date: bool, day_first: bool | None) -> Binned:
        edges, shares = learn_bins(values, cells.counts)
        medians = tuple(bin_medians(values, cells.counts, shares))
        return cls(cells.name, tuple(edges), tuple(shares), cells.n_missing > 0, is_date, day_first, medians)

    def encode(self, column: pd.Series[Any], name: str) -> NDArray[np.int64]:
        values = self.values(column, name)
        return np.where(np.isnan(values), -1, np.searchsorted(self.edges, values))

    def values(self, column: pd.Series[Any], name: str) -> NDArray[np.float64]:
        """Each row's number, or NaN. A date is its seconds."""
        if column.dtype == np.int64 and not (self.is_date or self.notation):
            return column.to_numpy(np.float64)
        values = plain_values(column, is_date=self.is_date)
        if (others := np.isnan(values)).any():
            cells = self._bare(Cells.read(column if others.all() else column[others], name))
            values[others] = cells.per_row(self._numbers(cells, int((~others).sum())), np.nan)
        return values

    def _bare(self, cells: Cells) -> Cells:
        cells = cells.without_markers()
        return cells if self.is_date or (self.notation and self.notation.words) else without_marks(cells)

    def _numbers(self, cells: Cells, n_other_rows: int = 0) -> NDArray[np.float64]:
        """The distinct values, with NaN for a word."""
        if self.is_date:
            return dates_of(cells, self.day_first, self.edges)[0]
        return self.notation.numbers(cells, n_other_rows) if self.notation else numbers_of(cells)

    def keyed(self, cells: Cells) -> tuple[Cells, list[str]]:
        """With one key for all spellings of a number. A word that the fit lacked becomes a missing cell."""
        cells = self._bare(cells)
        numbers = self._numbers(cells)
        keys = [number_key(number) for number in numbers.tolist()]
        if not self.notation:
            return cells, keys
        is_known = cells.are_among(self.notation.words + self.notation.bands)
        kept = is_known | ~np.isnan(numbers)
        return cells.only(kept), np.where(is_known, cells.keys, keys)[kept].tolist()

    def describe(self) -> tuple[str, str]:
        missing = ", and a flag for missing" if self.has_missing else ""
        notation = self.notation.describe() if self.notation else ""
        return "date" if self.is_date else "number", f"{len(self.shares)} ordered bins{missing}{notation}"


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str  # "constant", "empty", "id", "free text" or "drop"

    def describe(self) -> tuple[str, str]:
        return self.reason, "left out as asked" if self.reason == "drop" else "left out"


Column = Flag | Category | Binned | Real | LeftOut


def _own_values(cells: Cells, which: NDArray[np.int64]) -> tuple[Value, ...]:
    if cells.is_datetime:
        return tuple(cells.keys[index] for index in which)
    return tuple((cells.values if cells.spellings is None else cells.spellings)[which].tolist())


def _are_most(rows: NDArray[np.bool_]) -> bool:
    return bool(rows.sum() >= 20 and rows.mean() > 0.5)


def _warn_if_mostly_new(name: str, is_new: NDArray[np.bool_]) -> None:
    """A few new values are ordinary. A majority means that the column was recoded."""
    if _are_most(is_new):
        warnings.warn(
            f"In column {name!r}, {is_new.sum():,} of {len(is_new):,} rows hold values that the training "
            "rows did not, so the encoder cannot use them. Check that the column is coded as it was in "
            "training.",
            TableWarning,
            stacklevel=4,
        )
