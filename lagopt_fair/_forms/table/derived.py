"""Columns that follow from others: a code's description, an age band, a total, a ratio, an end date.

A moved row that broke such a relation would show that it was moved, and so tell of its group. These columns
are therefore not moved, but computed again from the cells that were.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._evidence.histograms import Array
from .regression import Regression, width
from .values import decimals_of, least_gap, rounded_to

_EVIDENCE = 20  # rows that could have contradicted a lookup
_FIRST_ROWS, _RESIDUALS = 1_000, 1_000
_UNEXPLAINED = 0.1  # A column's bins are too coarse to hold less.
_EXACT_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Lookup:
    """Columns are given by their places. `inputs` are the source's values, in order."""

    column: int
    sources: Sequence[int]
    inputs: Array
    outputs: Array

    def of(self, numbers: Array) -> Array:
        place = np.searchsorted(self.inputs, numbers[:, self.sources[0]]).clip(max=len(self.inputs) - 1)
        return np.asarray(self.outputs[place])

    def followed(self, before: Array, after: Array, uniforms: Array, *, redraws: bool) -> Array:
        return self.of(after)


@dataclass(frozen=True, eq=False)
class Formula:
    """A regression that leaves little over.

    Attributes:
        residuals: A sample of them, with NaN for a missing cell. Empty if they come of rounding alone.
        origin, step: The column's grid: one of its values, and the least gap between two.
        far: A cell that is further than this from the formula is a marker, and stays.
    """

    column: int
    sources: Sequence[int]
    weights: Array
    in_logs: bool
    residuals: Array
    decimals: int
    origin: float
    step: float
    far: float

    @classmethod
    def learn(cls, found: Regression, numbers: Array) -> "Formula":
        cells, expected = numbers[:, found.column], found.of(numbers)
        values = np.unique(cells[np.isfinite(cells)])
        decimals, far = int(decimals_of(values).max()), width(cells)
        with np.errstate(all="ignore"):
            residuals = (cells - expected)[np.isfinite(expected) & ~(np.abs(cells - expected) > far)]
        rounding = max(0.6 * 10.0**-decimals, 1e-6 * far)
        if (np.abs(residuals[np.isfinite(residuals)]) <= rounding).mean() >= _EXACT_SHARE:
            residuals = residuals[:0]
        sample = np.sort(residuals)[:: 1 + len(residuals) // _RESIDUALS]
        return cls(*found[:4], sample, decimals, float(values[len(values) // 2]), least_gap(values), far)

    def of(self, numbers: Array) -> Array:
        return Regression(self.column, self.sources, self.weights, self.in_logs, 0.0).of(numbers)

    def followed(self, before: Array, after: Array, uniforms: Array, *, redraws: bool) -> Array:
        """The cells beside the moved sources. Each keeps its residual, unless it `redraws` one."""
        cells, expected = before[:, self.column], self.of(after)
        with np.errstate(all="ignore"):
            own = cells - self.of(before)
            stays = np.isfinite(self.of(before)) & ~(np.abs(own) <= self.far) & (not redraws)
            if len(self.residuals):
                drawn = self.residuals[(uniforms * len(self.residuals)).astype(int)]
                expected = expected + np.where(np.isfinite(own) & (not redraws), own, drawn)
                expected = self.origin + np.round((expected - self.origin) / self.step) * self.step
        return np.where(
            stays, cells, np.where(np.isfinite(expected), rounded_to(expected, self.decimals), np.nan)
        )


Relation = Lookup | Formula


def lookups_in(numbers: Array, are_numbers: Sequence[bool], fixed: Collection[int]) -> list[Lookup]:
    """A fixed column is derived only from one that has more values."""
    ranks = [np.unique(each, return_inverse=True)[1] for each in numbers.T]
    sizes = [int(each.max()) + 1 for each in ranks]
    varying = [index for index, size in enumerate(sizes) if size > 1]
    lookups, free = list[Lookup](), list[int]()
    for column in sorted(varying, key=lambda it: (-sizes[it], it not in fixed, not are_numbers[it])):
        sources = (it for it in free if _decides(ranks[it][:_FIRST_ROWS], ranks[column][:_FIRST_ROWS]))
        source = next((it for it in sources if _is_lookup(ranks[it], ranks[column], are_numbers[it])), None)
        if source is None:
            free.append(column)
        else:
            inputs, first = np.unique(numbers[:, source], return_index=True)
            lookups.append(Lookup(column, [source], inputs, numbers[first, column]))
    return lookups


def formulas_among(found: Sequence[Regression], numbers: Array, fixed: Collection[int]) -> list[Formula]:
    """In an order in which each can be computed.

    Of the ways to write one relation, one with no minus and no division goes first: a total is the sum of
    its parts. Then the later column follows the earlier.
    """
    learned = [
        Formula.learn(it, numbers) for it in found if it.unexplained < _UNEXPLAINED and it.column not in fixed
    ]
    learned.sort(key=lambda it: (len(it.residuals) > 0, it.in_logs, (it.weights[1:] < 0).sum(), -it.column))
    formulas: dict[int, Formula] = {}
    for each in learned:
        if each.column not in formulas and each.column not in _ancestors(each.sources, formulas):
            formulas[each.column] = each
    return sorted(formulas.values(), key=lambda it: len(_ancestors(it.sources, formulas)))


def _ancestors(columns: Sequence[int], formulas: Mapping[int, Formula]) -> set[int]:
    """These columns, and all that they are computed from."""
    return set(columns).union(
        *(_ancestors(formulas[it].sources, formulas) for it in columns if it in formulas)
    )


def _decides(source: Array, column: Array) -> bool:
    seen = np.zeros(source.max() + 1, column.dtype)
    seen[source] = column
    return bool((seen[source] == column).all())


def _is_lookup(source: Array, column: Array, is_ordered: bool) -> bool:
    """Rows of the commonest value are no evidence: a column that seldom varies agrees with anything."""
    if not _decides(source, column):
        return False
    unusual = source[column != np.bincount(column).argmax()]
    if len(unusual) - len(np.unique(unusual)) >= max(_EVIDENCE, len(unusual) / 2):
        return True
    steps = int(np.count_nonzero(np.diff(column[source.argsort()])))
    return is_ordered and steps * _EVIDENCE <= len(unusual)
