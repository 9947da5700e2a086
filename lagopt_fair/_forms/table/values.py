"""The exact value that a cell gets at its new level."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..._evidence.histograms import Array

DAY = 86_400
_NEIGHBOURS = 3
_OPEN_ENDED = 0.01  # The share of rows whose category no other row has.
_LEAST_DECIMALS, ANY_DECIMALS = -6, 13


def decimals_of(numbers: Array) -> Array:
    """How many each needs: -2 for 1,500, and 2 for 0.25. The most is `ANY_DECIMALS`."""
    found = np.full(len(numbers), ANY_DECIMALS)
    with np.errstate(all="ignore"):
        for decimals in reversed(range(_LEAST_DECIMALS, ANY_DECIMALS)):
            found[np.round(numbers, decimals) == numbers] = decimals
    return found


def rounded_to(numbers: Array, decimals: int) -> Array:
    return numbers if decimals == ANY_DECIMALS else numbers.round(decimals)


def are_among(cells: Array, values: Array) -> Array:
    """A missing cell is among values that include one."""
    return np.isin(cells, values) | (np.isnan(cells) & np.isnan(values).any())


def least_gap(values: Array) -> float:
    """Between distinct values in order. Whole steps of it stay on any grid, such as days or quarters."""
    return float(np.diff(values[np.isfinite(values)]).min(initial=np.finfo(float).max))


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

    def lack(self, cells: Array, *, is_number: bool) -> Array:
        """Which cells are of a kind that training did not have: missing, or of a new category.

        Where many categories had one row each, as postcodes do, new ones are to be expected. The held-out
        rows then have them too, so the audit covers them.
        """
        is_new = ~are_among(cells, self.values)
        is_open_ended = is_number or (self.counts == 1).sum() >= _OPEN_ENDED * self.counts.sum()
        return is_new & np.isnan(cells) if is_open_ended else is_new

    def draw(self, levels: Array, uniforms: Array, *, is_number: bool, is_date: bool) -> Array:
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
        step = np.full(len(values), least_gap(self.values))
        least, most = self.values[first], self.values[stop - 1]
        for period in (DAY, 7 * DAY) if is_date else ():  # A date keeps its time, and if it can its weekday.
            fits = (most - least >= 2 * period) & (step < period)
            step[fits] = period
            low[fits] = np.maximum(np.minimum(low, values - period), least)[fits]
            high[fits] = np.minimum(np.maximum(high, values + period), most)[fits]
        with np.errstate(all="ignore"):
            down, up = (np.floor(each / step + 1e-6) for each in (values - low, high - values))
            steps = np.floor(uniforms[:, 1] * (down + up)) - down
            near = values + (steps + ((steps >= 0) & (up > 0))) * step  # Any number of steps but 0.
            for each in np.unique(decimals := self._decimals[donor]):
                near[decimals == each] = rounded_to(near[decimals == each], max(each, 0))
        return np.where((self.counts[donor] == 1) & np.isfinite(near), near.clip(low, high), values)

    @cached_property
    def _decimals(self) -> Array:
        decimals: Array = maximum_filter1d(decimals_of(self.values), 2 * _NEIGHBOURS + 1)
        return decimals
