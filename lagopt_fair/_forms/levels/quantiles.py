"""Cuts at order statistics of each group's sealed rows, whose level shares have a law that needs no data.

Put a group's n scores through their own distribution function F, with ties broken at random: they become n
uniform numbers U. A cut between the jth and the next score has U(j) <= F(cut) <= U(j + 1). So if each cut
lies within `window` ranks of one that was fixed beforehand, every level's true share lies between two
differences of uniform order statistics, and those can be simulated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ..._evidence.histograms import Array, sets_of_levels
from .comparison import Comparison

_QUICK_DRAWS, _DRAWS, _MOST_DRAWS = 600, 10_000, 100_000
SHARE_FOR_DRAWS = 0.02
_MOST_NUMBERS = 500_000


@dataclass(frozen=True)
class Ranks:
    """Where to cut.

    Attributes:
        below: Groups by cuts: the sealed rows that are to lie under each.
        rows: The sealed rows of each group.
        window: For each group, how many ranks a cut may move to get between two different scores.
    """

    below: Array
    rows: Array
    window: Array

    @classmethod
    def of(cls, level_shares: Array, rows: Array, window: Array) -> "Ranks":
        below = (level_shares.cumsum(1)[:, :-1] * (rows[:, None] + 1) - 0.5).round().astype(np.int64)
        return cls(below.clip(0, rows[:, None]), rows, window)

    def bounds(
        self, limits: Sequence[Comparison], risk: float, tries: int, random: np.random.Generator
    ) -> list[float]:
        """The limits' figures at the simulated quantile. If all are met, they fail together within `risk`.

        That holds for whichever is chosen of this many `tries`.
        """
        draws = min(max(_DRAWS, round(100 / risk)), _MOST_DRAWS)
        values = self._simulated(limits, draws, random)
        # The count of failed draws is a binomial test of "the chance of failing is above what is left".
        allowed = (
            int(stats.binom.ppf(SHARE_FOR_DRAWS * risk / tries, draws, (1 - SHARE_FOR_DRAWS) * risk)) - 1
        )
        if allowed < 0:
            return [0.0 if each.measure == "ratio" else 1.0 for each in limits]
        used = np.max([each.used(value) for each, value in zip(limits, values, strict=True)], axis=0)
        kept = values[:, used.argsort()[: draws - allowed]]
        return [
            float(v.min() if each.measure == "ratio" else v.max())
            for each, v in zip(limits, kept, strict=True)
        ]

    def might_meet(self, limits: Sequence[Comparison], risk: float, random: np.random.Generator) -> bool:
        """A quick look, which spares the whole simulation where that is sure to fail."""
        values = self._simulated(limits, _QUICK_DRAWS, random)
        meets = np.all([each.allows(value) for each, value in zip(limits, values, strict=True)], axis=0)
        return bool((~meets).sum() <= np.ceil(_QUICK_DRAWS * risk))

    def cuts(self, score: Array, group: Array) -> Array | None:
        """Groups by cuts, each between two different scores. None if some window holds only equal ones."""
        cuts = np.zeros(self.below.shape)
        for index, wanted in enumerate(self.below):
            values = np.concatenate([[score.min() - 1], np.sort(score[group == index]), [score.max() + 1]])
            breaks = np.flatnonzero(np.diff(values) > 1e-13 * np.abs(values[1:]).clip(min=1))
            nearest = breaks[np.abs(breaks - wanted[:, None]).argmin(1)]
            if (np.abs(nearest - wanted) > self.window[index]).any():
                return None
            cuts[index] = (values[nearest] + values[nearest + 1]) / 2
        return cuts

    def _simulated(self, limits: Sequence[Comparison], draws: int, random: np.random.Generator) -> Array:
        blocks = 1 + draws * len(self.rows) * 2 ** self.below.shape[1] // _MOST_NUMBERS
        return np.hstack(
            [self._block(limits, len(each), random) for each in np.array_split(range(draws), blocks)]
        )

    def _block(self, limits: Sequence[Comparison], draws: int, random: np.random.Generator) -> Array:
        """Limits by draws: the worst figure that cuts anywhere in their windows could have."""
        low, high = self._shares_below(draws, random)
        found = []
        for limit in limits:
            n_levels = low.shape[-1] + 1
            sets = np.eye(n_levels) if limit.measure == "ratio" else sets_of_levels(n_levels)
            # A set's share is a signed sum of the shares below the cuts.
            signs = sets[:-1] - sets[1:]
            middle, spread = (low + high) / 2 @ signs + sets[-1], (high - low) / 2 @ np.abs(signs)
            most, least = (middle + spread).clip(1e-300, 1), (middle - spread).clip(0, 1)
            if limit.measure == "ratio":
                found.append((least.min(1) / most.max(1)).min(1))
            else:
                found.append((most.max(1) - least.min(1)).max(1))
        return np.array(found)

    def _shares_below(self, draws: int, random: np.random.Generator) -> tuple[Array, Array]:
        """U(below - window) and U(below + window + 1), as draws by groups by cuts. U(0) = 0, U(n + 1) = 1."""
        window, last = self.window[:, None], self.rows[:, None] + 1
        ranks = np.hstack([self.below - window, self.below + window + 1, last]).clip(0, last)
        order = ranks.argsort(1, kind="stable")
        spacings = np.diff(np.take_along_axis(ranks, order, 1), prepend=0)
        sums = random.standard_gamma(spacings, (draws, *spacings.shape)).cumsum(-1)
        uniform = np.take_along_axis(sums / sums[..., -1:], order.argsort(1)[None], -1)
        low, high = np.split(uniform[..., :-1], 2, axis=-1)
        return low, high
