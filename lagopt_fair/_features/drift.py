"""Noticing that the rows being released are not like those that the limits were judged on."""

import warnings

import numpy as np
from numpy.typing import NDArray

from .._table.frame import TableWarning
from .columns import Binned
from .reals import MISSING, STEPS_A_DEVIATION, Real
from .schema import Schema
from .task import Rows

_FEWEST_ROWS = 20  # Chance alone shifts half of so many rows once in 10,000 times.
_MOST_NAMED = 20
_FEWEST_BLANK_ROWS = 200
_FAR = 2 * STEPS_A_DEVIATION  # By Chebyshev's inequality, about a quarter of training's values at most.


class Drift:
    """Counts the bins of each number and date over a whole table, since one chunk may be a sorted stretch."""

    def __init__(self, schema: Schema) -> None:
        self._columns = [column for column in schema.columns if isinstance(column, Binned)]
        self._counts = [np.zeros(len(column.shares) + 1) for column in self._columns]  # Missing comes first.
        self._reals = [(column, at) for column, at, _ in schema.places() if isinstance(column, Real)]
        self._real_counts = np.zeros((3, schema.n_reals))  # Missing, near the mean, and far from it.

    def add(self, rows: Rows) -> None:
        for counts, codes in zip(self._counts, rows.bins.numpy().T, strict=True):
            counts += np.bincount(codes + 1, minlength=len(counts))
        if rows.reals is not None:
            missing, near = (rows.reals == MISSING).sum(0).numpy(), (rows.reals.abs() <= _FAR).sum(0).numpy()
            self._real_counts += [missing, near, len(rows) - missing - near]

    def merge(self, other: "Drift") -> None:
        for counts, more in zip(self._counts, other._counts, strict=True):
            counts += more
        self._real_counts += other._real_counts

    def warn(self) -> None:
        changes = [
            f"{column.name!r} {change}"
            for column, counts in zip(self._columns, self._counts, strict=True)
            if (change := _change(column, counts[0], counts[1:]))
        ]
        for real, at in self._reals:
            counts = self._real_counts[:, at : at + real.size].mean(1)
            if change := _change(real, counts[0], counts[1:]):
                changes.append(f"{real.name!r} {change}")
        if len(changes) > _MOST_NAMED:
            changes[_MOST_NAMED:] = [f"{len(changes) - _MOST_NAMED:,} more columns have changed"]
        if changes:
            warnings.warn(
                f"These rows are unlike the training rows: {'; '.join(changes)}. The limits hold for rows "
                "from the same population, and may not for these. Check the units and the export, or fit "
                "again; a column that always moves on, such as a date, is best dropped.",
                TableWarning,
                stacklevel=4,
            )


def _change(column: Binned | Real, missing: float, present: NDArray[np.float64]) -> str | None:
    if column.has_missing and missing >= _FEWEST_BLANK_ROWS and not present.any():
        return "is empty"
    if not column.has_missing and missing >= _FEWEST_ROWS and missing > present.sum():
        return "is mostly missing"
    notation = column.notation if isinstance(column, Binned) else None
    if notation and missing >= max(_FEWEST_ROWS, (notation.missing_share + 0.5) * (missing + present.sum())):
        return "is mostly words or missing"
    if present.sum() < _FEWEST_ROWS:
        return None
    if isinstance(column, Real):
        return "is mostly far from its mean" if present[1] > present[0] else None
    surplus_below = np.cumsum(present / present.sum() - column.shares)
    if np.abs(surplus_below).max() <= 0.5:
        return None
    lower, higher = ("earlier", "later") if column.is_date else ("lower", "higher")
    return f"is much {lower if surplus_below.max() > 0.5 else higher}"
