"""Cuts at order statistics of each group's sealed rows, whose level shares have a law that needs no data.

Put a group's n scores through their own distribution function F, with ties broken at random: they become n
uniform numbers U. A cut between the jth and the next score has U(j) <= F(cut) <= U(j + 1). So if each cut
lies within `window` ranks of one that was fixed beforehand, every level's true share lies between two
differences of uniform order statistics, and those can be simulated.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import stats
from scipy.special import ndtri

from ..._evidence.comparison import Comparison
from ..._evidence.histograms import Array, sets_of_levels

_QUICK_DRAWS, _DRAWS, _MOST_DRAWS = 600, 10_000, 100_000
_FAILED_DRAWS = 50
SHARE_FOR_DRAWS = 0.02
_MOST_NUMBERS = 250_000  # in a block, so that it stays in the processor's cache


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
    _draws: dict[Hashable, Array] = field(default_factory=dict, init=False, repr=False)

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
        draws, allowed = _test_of(risk, tries)
        if allowed < 0:
            return [0.0 if each.measure == "ratio" else 1.0 for each in limits]
        values = self._simulated(limits, draws, random)
        kept = values[:, _used(limits, values).argpartition(draws - allowed - 1)[: draws - allowed]]
        return [
            float(v.min() if each.measure == "ratio" else v.max())
            for each, v in zip(limits, kept, strict=True)
        ]

    def might_meet(
        self, limits: Sequence[Comparison], risk: float, tries: int, random: np.random.Generator
    ) -> bool:
        """A quick look, which spares the whole simulation where a normal tail would fail it."""
        draws, allowed = _test_of(risk, tries)
        middle, high = np.quantile(_used(limits, self._simulated(limits, _QUICK_DRAWS, random)), [0.5, 0.9])
        return bool(middle + (high - middle) * ndtri((max(allowed, 0) + 1) / draws) / ndtri(0.1) <= 1)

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
        """Limits by draws. The limits' values have no part in them, so a sweep's settings share them."""
        key = draws, *(each.measure for each in limits)
        if key not in self._draws:
            size = max(64, _MOST_NUMBERS // (len(self.rows) * 2 ** self.below.shape[1]))
            blocks = [self._block(limits, min(size, draws - done), random) for done in range(0, draws, size)]
            self._draws[key] = np.hstack(blocks)
        return self._draws[key]

    def _block(self, limits: Sequence[Comparison], draws: int, random: np.random.Generator) -> Array:
        """Limits by draws: the worst figure that cuts anywhere in their windows could have."""
        ends, found = self._shares_below(draws, random).astype(np.float32), []
        for limit in limits:
            for_most, for_least = _weights(self.below.shape[1] + 1, limit.measure == "ratio")
            most, least = (for_most @ ends).max(0).clip(1e-30, 1), (for_least @ ends).min(0).clip(0, 1)
            found.append((least / most).min(0) if limit.measure == "ratio" else (most - least).max(0))
        return np.array(found, dtype=np.float64)

    def _shares_below(self, draws: int, random: np.random.Generator) -> Array:
        """Groups by ends by draws: each cut's U(below - window), then each U(below + window + 1), then 1.

        U(0) = 0 and U(n + 1) = 1.
        """
        window, last = self.window[:, None], self.rows[:, None] + 1
        ranks = np.hstack([self.below - window, self.below + window + 1, last]).clip(0, last)
        order = ranks.argsort(1, kind="stable")
        spacings = np.diff(np.take_along_axis(ranks, order, 1), prepend=0)
        sums = np.empty((*spacings.shape, draws))
        for at, spacing in np.ndenumerate(spacings):
            random.standard_gamma(spacing, out=sums[at])
        sums = np.tri(len(ranks.T)) @ sums
        ends: Array = (sums / sums[:, -1:])[np.arange(len(ranks))[:, None], order.argsort(1)]
        return ends


@cache
def _test_of(risk: float, tries: int) -> tuple[int, int]:
    """The draws, and how many may fail, in a binomial test of whether the chance of failing is too high."""
    draws = min(max(_DRAWS, round(_FAILED_DRAWS / risk)), _MOST_DRAWS)
    return draws, int(
        stats.binom.ppf(SHARE_FOR_DRAWS * risk / tries, draws, (1 - SHARE_FOR_DRAWS) * risk)
    ) - 1


@cache
def _weights(n_levels: int, one_by_one: bool) -> tuple[Array, Array]:
    """Sets of levels by ends, for a set's largest and least share: a signed sum of those below the cuts."""
    sets = np.eye(n_levels) if one_by_one else sets_of_levels(n_levels)
    signs = sets[:-1] - sets[1:]
    added, taken = signs.clip(min=0), signs.clip(max=0)
    for_most, for_least = np.array([[*taken, *added, sets[-1]], [*added, *taken, sets[-1]]], np.float32)
    return for_most.T, for_least.T


def _used(limits: Sequence[Comparison], values: Array) -> Array:
    used: Array = np.max([each.used(value) for each, value in zip(limits, values, strict=True)], axis=0)
    return used
