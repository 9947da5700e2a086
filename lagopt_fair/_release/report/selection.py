"""Who is selected when a vendor takes the rows of highest score, at any selection rate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]

FEWEST_ROWS = 50
FOUR_FIFTHS = 0.8
_LOTTERIES = 400


class Disparity(NamedTuple):
    """Each has one figure for each selection rate, and is NaN where under two groups have enough rows.

    Attributes:
        ratio: The lowest rate of a group over the highest.
        rejection_ratio: The same for the rows that are not selected.
        opportunity_gap: The gap among rows of the positive class.
        odds_gap: The larger of that and the gap among the other rows.
    """

    ratio: Floats
    rejection_ratio: Floats
    gap: Floats
    opportunity_gap: Floats
    odds_gap: Floats


@dataclass(frozen=True)
class Selection:
    """Counts of rows. The last axis is the true class: 0 for the others, and 1 for the positive one.

    Attributes:
        rows: Groups by classes.
        selected: Selection rates by groups by classes.
    """

    rows: Floats
    selected: Floats

    @classmethod
    def of(
        cls, score: Floats, group: Numbers, positive: NDArray[np.bool_], n_groups: int, rates: Floats
    ) -> "Selection":
        """Rows that are tied at the cut are each selected by the same fraction: the mean over all lots.

        Any one way to break ties, such as by position, could favour a group that the score does not.
        """
        _, rank, tied = np.unique(-score, return_inverse=True, return_counts=True)
        ahead, alike = (tied.cumsum() - tied)[rank], tied[rank]
        cell = 2 * group + positive
        selected = [
            np.bincount(cell, ((rate * len(score) - ahead) / alike).clip(0, 1), 2 * n_groups)
            for rate in rates
        ]
        rows = np.bincount(cell, minlength=2 * n_groups).astype(float)
        return cls(rows.reshape(n_groups, 2), np.reshape(selected, (len(rates), n_groups, 2)))

    def merged(self, coarser: Numbers) -> "Selection":
        """`coarser` is the new group that each group falls in."""
        into = np.eye(coarser.max() + 1)[coarser].T
        return Selection(into @ self.rows, into @ self.selected)

    @property
    def sizes(self) -> Floats:
        return np.asarray(self.rows.sum(1))

    @property
    def is_compared(self) -> NDArray[np.bool_]:
        """The groups that have enough rows to take part in a ratio or a gap."""
        return self.sizes >= FEWEST_ROWS

    def precision(self) -> Floats:
        return _divided(self.selected[..., 1].sum(1), self.selected.sum((1, 2)))

    def recall(self) -> Floats:
        return _divided(self.selected[..., 1].sum(1), self.rows[:, 1].sum())

    def group_rates(self) -> Floats:
        """Selection rates by groups."""
        return _divided(self.selected.sum(2), self.sizes)

    def impact_ratios(self) -> Floats:
        """Each group's rate over the highest. A group that is not compared has none."""
        rates = self.group_rates()
        highest = _extremes(rates, self.is_compared)[1]
        return np.where(self.is_compared, _divided(rates, highest[:, None]), np.nan)

    def disparity(self) -> Disparity:
        low, high = _extremes(self.group_rates(), self.is_compared)
        by_class = _divided(self.selected, self.rows)
        others, positives = (
            np.ptp(_extremes(by_class[..., each], self.rows[:, each] >= FEWEST_ROWS), axis=0)
            for each in (0, 1)
        )
        return Disparity(
            _divided(low, high),
            _divided(1 - high, 1 - low),
            high - low,
            positives,
            np.maximum(others, positives),
        )

    def ratio_by_lot(self, rates: Floats) -> Floats:
        """The ratio that one lottery in twenty falls under: what chance does to groups of these sizes."""
        sizes = self.sizes[self.is_compared].astype(np.int64)
        if len(sizes) < 2:
            return np.full(len(rates), np.nan)
        drawn = np.random.default_rng(0).binomial(sizes, rates[:, None], (_LOTTERIES, len(rates), len(sizes)))
        shares = drawn / sizes
        ratios = np.nan_to_num(_divided(shares.min(2), shares.max(2)), nan=1.0)
        return np.asarray(np.quantile(ratios, 0.05, axis=0))


def rates_without_ties(score: Floats) -> Floats:
    """The selection rates at which no tie has to be broken, short of selecting everybody."""
    tied = np.unique(-score, return_counts=True)[1]
    return np.asarray(tied.cumsum()[:-1] / len(score))


def _extremes(rates: Floats, compared: NDArray[np.bool_]) -> Floats:
    """The lowest and the highest rate among the compared groups."""
    if compared.sum() < 2:
        return np.full((2, len(rates)), np.nan)
    return np.stack([rates[:, compared].min(1), rates[:, compared].max(1)])


def _divided(top: Floats, bottom: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)
