"""Noticing that the rows being released are not like those that the limits were judged on."""

import warnings

import numpy as np
from numpy.typing import NDArray

from .._table.frame import TableWarning
from .columns import Binned
from .schema import Schema

_FEWEST_ROWS = 20  # Chance alone shifts half of so many rows once in 10,000 times.
_FEWEST_BLANK_ROWS = 200


class Drift:
    """Counts the bins of each number and date over a whole table, since one chunk may be a sorted stretch."""

    def __init__(self, schema: Schema) -> None:
        self._columns = [column for column in schema.columns if isinstance(column, Binned)]
        self._counts = [np.zeros(len(column.shares) + 1) for column in self._columns]  # Missing comes first.

    def add(self, bins: NDArray[np.int16]) -> None:
        for counts, codes in zip(self._counts, bins.T, strict=True):
            counts += np.bincount(codes + 1, minlength=len(counts))

    def warn(self) -> None:
        changes = [
            f"{column.name!r} {change}"
            for column, counts in zip(self._columns, self._counts, strict=True)
            if (change := _change(column, counts[0], counts[1:]))
        ]
        if changes:
            warnings.warn(
                f"These rows are unlike the training rows: {'; '.join(changes)}. The limits hold for rows "
                "from the same population, and may not for these. Check the units and the export, or fit "
                "again; a column that always moves on, such as a date, is best dropped.",
                TableWarning,
                stacklevel=4,
            )


def _change(column: Binned, missing: float, present: NDArray[np.float64]) -> str | None:
    if column.has_missing and missing >= _FEWEST_BLANK_ROWS and not present.any():
        return "is empty"
    if not column.has_missing and missing >= _FEWEST_ROWS and missing > present.sum():
        return "is mostly missing"
    if present.sum() < _FEWEST_ROWS:
        return None
    surplus_below = np.cumsum(present / present.sum() - column.shares)
    if np.abs(surplus_below).max() <= 0.5:
        return None
    lower, higher = ("earlier", "later") if column.is_date else ("lower", "higher")
    return f"is much {lower if surplus_below.max() > 0.5 else higher}"
