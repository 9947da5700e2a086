"""Rows as an estimator of the user's sees them: the table itself, or a matrix of numbers made from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._evidence.histograms import Array
from ..._features.columns import Binned
from ..._features.task import Rows
from ..._problem.own_columns import values_by_row
from ..._table.cells import Cells
from ..folds import row_hashes

Features = pd.DataFrame | Array

_MOST_DEVIATIONS = 1e3


@dataclass(frozen=True)
class AsTable:
    """The named columns as they are. A model that was fitted with no names gets an array."""

    names: list[str]
    has_names: bool = True

    def __call__(self, rows: Rows, frame: pd.DataFrame) -> Features:
        return frame[self.names] if self.has_names else frame[self.names].to_numpy()


@dataclass(frozen=True)
class AsNumbers:
    """Standardised numbers and dates, with the mean for a gap; then flags; then one-hot categories."""

    mean: Array
    deviation: Array
    sees_group: bool

    @classmethod
    def learn(cls, rows: Rows, frame: pd.DataFrame, sees_group: bool) -> "AsNumbers":
        numbers = np.ma.masked_invalid(_numbers(rows, frame))
        deviation = numbers.std(0).filled(0.0)
        return cls(numbers.mean(0).filled(0.0), np.where(deviation > 0, deviation, 1.0), sees_group)

    def __call__(self, rows: Rows, frame: pd.DataFrame) -> Features:
        numbers = ((_numbers(rows, frame) - self.mean) / self.deviation).clip(
            -_MOST_DEVIATIONS, _MOST_DEVIATIONS
        )
        categories = list(zip(rows.categories.numpy().T, rows.task.schema.category_sizes, strict=True))
        if self.sees_group:
            categories.append((rows.group.numpy(), len(rows.task.groups)))
        one_hot = [codes[:, None] == np.arange(size) for codes, size in categories]
        return np.hstack([np.nan_to_num(numbers), rows.flags.numpy(), *one_hot])


def value_hashes(frame: pd.DataFrame, seed: int) -> Array:
    """Of the cells themselves: an estimator can tell apart, and so memorise, rows whose bins are equal.

    `OwnColumns` has written them as in the fit. Numbers are rounded, as a later table may hold float32.
    """
    columns = []
    for name, column in frame.items():
        cells = Cells.read(column, str(name)).without_markers()
        with np.errstate(over="ignore"):
            rounded = cells.numbers.astype(np.float32).astype(np.float64)
        bits = (rounded + 0.0).view(np.uint64)  # The sum makes -0 into 0.
        if (is_text := np.isnan(cells.numbers)).any():
            bits[is_text] = pd.util.hash_array(np.array(cells.keys, dtype=object)[is_text])
        columns.append(cells.per_row(bits, 1))
    return row_hashes(np.column_stack(columns), seed)


def _numbers(rows: Rows, frame: pd.DataFrame) -> Array:
    columns = [values_by_row(frame[it.name], it) for it in rows.task.schema.columns if isinstance(it, Binned)]
    return np.array(columns, dtype=np.float64).reshape(len(columns), len(frame)).T
