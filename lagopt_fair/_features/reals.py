"""Embeddings, which are standardised and not binned: a column of lists, or one of very many of floats.

A value is kept in fixed point, as a whole number of steps from its mean. So a row's content is still a line
of small integers, and the noise that is keyed by it follows exactly what the encoder sees.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._table.cells import Cells
from .._table.vectors import list_length, vectors_of
from .numbers import numbers_of

STEPS_A_DEVIATION = 32
MOST_STEPS = 8 * STEPS_A_DEVIATION
MISSING = -MOST_STEPS - 1

_TAIL = 0.001


@dataclass(frozen=True)
class Real:
    """`means` and `deviations` have an entry for each place of a list, or the one of a plain column."""

    name: str
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    has_missing: bool
    is_list: bool

    @classmethod
    def learn(cls, column: pd.Series[Any], name: str) -> Real:
        length = list_length(column)
        values = _values(column, name, length)
        means, deviations = zip(*map(_mean_and_deviation, values.T), strict=True)
        return cls(name, means, deviations, bool(np.isnan(values).all(1).any()), length > 0)

    @property
    def size(self) -> int:
        return len(self.means)

    def encode(self, column: pd.Series[Any], name: str) -> NDArray[np.int16]:
        """Rows by `size`."""
        values = _values(column, name, self.size if self.is_list else 0)
        # A place that never varied in training has taught the encoder nothing, and stays at its mean.
        steps = (values - self.means) * (STEPS_A_DEVIATION / np.maximum(self.deviations, 1e-100))
        steps = steps.clip(-MOST_STEPS, MOST_STEPS).round() * np.greater(self.deviations, 0)
        codes: NDArray[np.int16] = np.nan_to_num(steps, nan=MISSING).astype(np.int16)
        return codes

    def describe(self) -> tuple[str, str]:
        missing = ", and a flag for missing" if self.has_missing else ""
        if self.is_list:
            return "vector", f"{self.size:,} standardised real numbers{missing}"
        return "number", f"a standardised real number{missing}"


def holds_fractions(column: pd.Series[Any], name: str) -> bool:
    """Whether it is numbers, of over two values and not all whole, however the table stores them."""
    if column.dtype.kind in "iub" or list_length(column):
        return False
    if column.dtype.kind == "f":
        numbers = np.unique(column.dropna().to_numpy(np.float64))
    else:
        numbers = Cells.read(column, name).without_markers().numbers
    return len(numbers) > 2 and not np.isnan(numbers).any() and bool((numbers != np.floor(numbers)).any())


def _values(column: pd.Series[Any], name: str, length: int) -> NDArray[np.float32]:
    """As float32, on which a Parquet file and the same numbers in a CSV agree."""
    if length:
        return vectors_of(column, name, length)
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    else:
        cells = Cells.read(column, name).without_markers()
        numbers = cells.per_row(numbers_of(cells), np.nan)
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)[:, None]


def _mean_and_deviation(values: NDArray[np.float32]) -> tuple[float, float]:
    """With the furthest values pulled in, so that one wild row cannot flatten the others."""
    ordered = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if not len(ordered):
        return 0.0, 0.0
    far = max(1, int(_TAIL * len(ordered))) if len(ordered) > 2 else 0
    if ordered[far] < ordered[-1 - far]:
        ordered = ordered.clip(ordered[far], ordered[-1 - far])
    return float(ordered.mean()), float(ordered.std())
