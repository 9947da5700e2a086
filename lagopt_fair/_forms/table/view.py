"""A moved table as numbers for a probe, with all that could give a group away."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ..._evidence.histograms import Array
from .mover import Mover, differ
from .values import decimals_of

_COMMON, _PARTS = 0.02, 20
_RIDGE = 1e-9
_SECONDS = (1, 60, 3_600, 86_400)


@dataclass(frozen=True, eq=False)
class View:
    """Each cell's rank and its details, and a flag for each common category.

    A cell's details are what its level leaves open: how often its value stands in the file, how round it is,
    and how far it lies from what the row's other numbers predict.

    Attributes:
        linear: The columns that hold numbers or flags.
        centres: Their means in the raw table.
        residuals: A matrix that gives each one's residual from the others, in the raw table.
    """

    linear: Array
    centres: Array
    residuals: Array

    @classmethod
    def learn(cls, numbers: Array, mover: Mover) -> Self:
        types = mover.types.types
        linear = np.array([it for it in mover.donors if types[it].is_number or len(types[it].keys) == 2], int)
        given = np.ma.masked_invalid(numbers[:, linear].clip(-1e100, 1e100))
        centres, spread = given.mean(0).filled(0.0), given.std(0).filled(0.0)
        spread[spread == 0] = 1.0
        scaled = ((given - centres) / spread).filled(0.0)
        precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + _RIDGE * np.eye(len(linear)))
        # Where the others explain under half of a column, its residual says little that it does not.
        residuals = precision / spread[:, None] / precision.diagonal() * (precision.diagonal() > 2)
        return cls(linear, centres, residuals)

    def of(self, numbers: Array, mover: Mover, columns: Collection[int] | None = None) -> Array:
        """The rows are those of one file, and are seen together."""
        found = [np.zeros((len(numbers), 0))]
        for column, details in self.details(numbers, mover).items():
            if columns is None or column in columns:
                found += [*_of_cells(numbers[:, column], mover.types.types[column].is_number), *details]
        return np.column_stack([each for each in found if each.ndim > 1 or each.min() < each.max()]).astype(
            np.float32
        )

    def details(self, numbers: Array, mover: Mover) -> dict[int, list[Array]]:
        """For each column, as ranks."""
        found: dict[int, list[Array]] = {column: [] for column in range(numbers.shape[1])}
        for column in (it for it, donors in mover.donors.items() if donors.has_details):
            values, place, counts = np.unique(numbers[:, column], return_inverse=True, return_counts=True)
            found[column].append(counts[place].clip(max=5))
            if (own_type := mover.types.types[column]).is_number:
                is_date = getattr(own_type.column, "is_date", False)
                found[column].append((_fineness(values) if is_date else decimals_of(values))[place])
        centred = np.nan_to_num(numbers[:, self.linear].clip(-1e100, 1e100) - self.centres)
        for column, weights in zip(self.linear, self.residuals.T, strict=True):
            if weights.any():
                found[column].append((centred @ weights).astype(np.float32))
        for each in mover.relations:
            cells, expected = numbers[:, each.column], each.of(numbers)
            with np.errstate(invalid="ignore"):
                found[each.column].append(cells - expected if len(each.weights) else differ(cells, expected))
        return {column: list(map(_ranks, details)) for column, details in found.items()}

    @staticmethod
    def discrete(cells: Array, details: list[Array], level: Array | None) -> list[Array]:
        """A column's level, and then all that it leaves open, in few enough values to count."""
        level = np.zeros(len(cells)) if level is None else level
        ranks = _ranks(cells)
        within = pd.Series(ranks).groupby(level).rank(pct=True).to_numpy()
        return [level, ranks, *(np.ceil(each * _PARTS) for each in (within, *details))]


def _of_cells(cells: Array, is_number: bool) -> Iterator[Array]:
    yield _ranks(cells)
    values, place, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if len(values) > 2:
        marked = np.isnan(values) if is_number else counts >= _COMMON * len(cells)
        yield from (place == each for each in np.flatnonzero(marked))


def _ranks(values: Array) -> Array:
    """From 0 to 1. Equal values share one, and a missing one is lowest."""
    ranks: Array = rankdata(np.nan_to_num(values.astype(np.float64), nan=-np.inf)) / len(values)
    return ranks


def _fineness(seconds: Array) -> Array:
    found: Array = np.sum([seconds % each != 0 for each in _SECONDS], axis=0)
    return found
