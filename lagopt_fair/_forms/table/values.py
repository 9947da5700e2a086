"""The exact value that a cell gets at its new level."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..._evidence.histograms import Array

_NEIGHBOURS = 3
_LEAST_DECIMALS, ANY_DECIMALS = -6, 13


def decimals_of(numbers: Array) -> Array:
    """How many each needs: -2 for 1,500, and 2 for 0.25. The most is `ANY_DECIMALS`."""
    found = np.full(len(numbers), ANY_DECIMALS)
    with np.errstate(all="ignore"):
        for decimals in reversed(range(_LEAST_DECIMALS, ANY_DECIMALS)):
            found[np.round(numbers, decimals) == numbers] = decimals
    return found


@dataclass(frozen=True, eq=False)
class Donors:
    """A column's values in the training rows of all groups, in the order of their levels.

    A moved cell takes one of its level at random, so that it looks like a cell that stayed. A number that
    only one row had would then stand twice in the file, which would show the move. So that one is replaced by
    a new number nearby, on the column's own grid.
    """

    values: Array
    levels: Array
    counts: Array

    @classmethod
    def learn(cls, numbers: Array, levels: Array) -> Self:
        values, first, counts = np.unique(numbers, return_index=True, return_counts=True)
        order = levels[first].argsort(kind="stable")
        return cls(values[order], levels[first][order], counts[order])

    @cached_property
    def has_details(self) -> bool:
        """Whether some level has several values."""
        return bool((np.diff(self.levels) == 0).any())

    def draw(self, levels: Array, uniforms: Array, *, is_number: bool) -> Array:
        """`uniforms` has two for each cell."""
        bounds = np.append(0, self.counts.cumsum())
        first, stop = (np.searchsorted(self.levels, levels, side) for side in ("left", "right"))
        place = bounds[first] + uniforms[:, 0] * (bounds[stop] - bounds[first])
        donor = np.searchsorted(bounds, place, "right") - 1
        values: Array = self.values[donor]
        if not (is_number and self.has_details):
            return values
        low = self.values[np.maximum(donor - _NEIGHBOURS, first)]
        high = self.values[np.minimum(donor + _NEIGHBOURS, stop - 1)]
        with np.errstate(all="ignore"):
            steps = np.floor(uniforms[:, 1] * (np.round((high - low) / self._step) + 1))
            near, decimals = low + steps * self._step, self._decimals[donor]
            for each in np.unique(decimals[decimals < ANY_DECIMALS]):
                near[decimals == each] = near[decimals == each].round(max(each, 0))
        return np.where((self.counts[donor] == 1) & np.isfinite(near), near.clip(low, high), values)

    @cached_property
    def _step(self) -> float:
        """The least gap between two values. Whole steps of it stay on any grid, such as days or quarters."""
        return float(np.diff(self.values[np.isfinite(self.values)]).min(initial=np.finfo(float).max))

    @cached_property
    def _decimals(self) -> Array:
        decimals: Array = maximum_filter1d(decimals_of(self.values), 2 * _NEIGHBOURS + 1)
        return decimals
