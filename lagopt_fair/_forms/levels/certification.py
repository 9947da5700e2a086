"""The one use of the sealed rows: placing the cuts at their order statistics, or else climbing the ladder."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._evidence.comparison import Comparison
from ..._evidence.histograms import Array, shares
from .ladder import Rung, forecast, ladder_of
from .quantiles import SHARE_FOR_DRAWS, Ranks
from .rule import Labelled, Rule, offsets_of

# Shares of the risk. The simulations at _FOR_RANKS and at its half may each err, by SHARE_FOR_DRAWS of it.
_FOR_RANKS, _FOR_THE_FALLBACK = 0.94, 0.05
_FOR_THE_LADDER = 1 - 1.5 * _FOR_RANKS * SHARE_FOR_DRAWS
_SAFE_FORECAST = 0.85  # A ladder of two groups is expected to end about here.
_TRIALS = 5


class Certified(NamedTuple):
    """A rule, the rung that it came from, and its bound for each limit."""

    rule: Rule
    rung: Rung
    bounds: list[float]


class Certifier:
    """Holds the sealed rows, and what the settings of a sweep share. `expected` is their number, by cells."""

    def __init__(self, training: Labelled, sealed: Labelled, expected: Array, seed: int) -> None:
        self.training, self.sealed, self.expected = training, sealed, expected
        self._random = np.random.default_rng(seed)
        self._sizes: dict[Hashable, tuple[Array, Array]] = {}
        self._ranks: dict[tuple[Rung, Hashable], Ranks] = {}

    def certify(self, rungs: Sequence[Rung], limits: Sequence[Comparison]) -> Certified:
        """The most useful rule that is shown to meet all limits. A rule of one level always does."""

        def climb(risk_share: float) -> Certified:
            return _climb(rungs[0], ladder_of(rungs, self.expected, limits), self.sealed, limits, risk_share)

        if not _can_use_ranks(self.training, limits):
            return climb(1.0)
        chosen = self._best_ranks(rungs, limits, _FOR_RANKS)
        if chosen is None:
            return climb(_FOR_THE_LADDER)
        better = (rung for rung in rungs if rung.utility > chosen[0].utility)
        if not any(self._is_likely_to_pass(rung, limits) for rung in better):
            return self._placed(chosen, limits[0]) or climb(_FOR_THE_FALLBACK)
        # Ties make the ladder the better bet, but it may end early. So both are tried, at half the risk.
        climbed, safe = climb(_FOR_THE_LADDER / 2), self._best_ranks(rungs, limits, _FOR_RANKS / 2)
        if safe is None or safe[0].utility <= climbed.rung.utility:
            return climbed
        return self._placed(safe, limits[0]) or climbed

    def _placed(self, chosen: tuple[Rung, Ranks, list[float]], limit: Comparison) -> Certified | None:
        rung, ranks, bounds = chosen
        rule = _cut_at(ranks, self.sealed, limit)
        return None if rule is None else Certified(rule, rung, bounds)

    def _is_likely_to_pass(self, rung: Rung, limits: Sequence[Comparison]) -> bool:
        """On the ladder. The forecast leaves out chance, which grows with the number of groups."""
        if any(each.used(each.exact(rung.counts)) > _SAFE_FORECAST for each in limits):
            return False
        if forecast(rung, self.expected, limits) > _SAFE_FORECAST:
            return False
        rows, level_shares = self.expected.round().astype(np.int64), shares(rung.counts + 1e-9)
        trials = (self._random.multinomial(rows, level_shares) for _ in range(_TRIALS))
        return all(each.allows(each.bound(counts)) for counts in trials for each in limits)

    def _best_ranks(
        self, rungs: Sequence[Rung], limits: Sequence[Comparison], risk_share: float
    ) -> tuple[Rung, Ranks, list[float]] | None:
        """The most useful rung whose shares meet the limits. It needs no sealed row, only their number."""
        risk = risk_share * min(each.risk for each in limits)
        for rung in sorted((each for each in rungs if each.utility), key=lambda each: -each.utility):
            if rung.is_fairest or all(each.allows(each.exact(rung.counts)) for each in limits):
                ranks = self._ranks_of(rung, limits[0])
                if not ranks.might_meet(limits, risk, len(rungs), self._random):
                    continue
                bounds = ranks.bounds(limits, risk, len(rungs), self._random)
                if all(each.allows(bound) for each, bound in zip(limits, bounds, strict=True)):
                    return rung, ranks, bounds
        return None

    def _ranks_of(self, rung: Rung, limit: Comparison) -> Ranks:
        if limit.kind not in self._sizes:
            rows = np.bincount(limit.group_of[self.sealed.group] + 1, minlength=limit.shape[1] + 1)[1:]
            score, group = self.training.scored.score[:, 0], limit.group_of[self.training.group]
            self._sizes[limit.kind] = rows, _windows(score, group, rows)
        if (rung, limit.kind) not in self._ranks:
            counts = limit.merged(rung.counts)[0]
            if rung.is_fairest:  # A small group's training rows are too few to match the others' shares.
                counts = np.broadcast_to(counts.sum(0), counts.shape)
            self._ranks[rung, limit.kind] = Ranks.of(shares(counts), *self._sizes[limit.kind])
        return self._ranks[rung, limit.kind]


def _climb(
    any_rung: Rung,
    ladder: Sequence[tuple[float, Rung]],
    sealed: Labelled,
    limits: Sequence[Comparison],
    risk_share: float,
) -> Certified:
    """The first rung that truly breaks a limit is fixed beforehand, so each test may have the whole risk."""
    constant = replace(any_rung.rule, merged=np.zeros_like(any_rung.rule.merged))
    bounds = [each.bound(sealed.counts(constant)) for each in limits]
    passed = Certified(constant, replace(any_rung, rule=constant, utility=0.0), bounds)
    for _, rung in ladder:
        counts = sealed.counts(rung.rule)
        bounds = [each.bound(counts, risk_share) for each in limits]
        if not all(each.allows(bound) for each, bound in zip(limits, bounds, strict=True)):
            if not passed.rung.utility:
                break
            # The sealed rows chose this rung, so its own bounds may flatter it. The limits are what is shown.
            shown = [
                each.limit if each.is_active else bound
                for each, bound in zip(limits, passed.bounds, strict=True)
            ]
            return passed._replace(bounds=shown)
        passed = Certified(rung.rule, rung, bounds)
    return passed


def _can_use_ranks(training: Labelled, limits: Sequence[Comparison]) -> bool:
    """All limits must compare the same groups, each with cuts of its own on a score of one number."""
    has_own_cuts = training.scored.group is not None and training.scored.score.shape[1] == 1
    return has_own_cuts and all(
        each.measure != "leakage" and not each.is_conditional and (each.group_of == limits[0].group_of).all()
        for each in limits
    )


def _cut_at(ranks: Ranks, sealed: Labelled, limit: Comparison) -> Rule | None:
    """The rule with its cuts at those ranks, or None if ties or rounding keep one out of its window."""
    cuts = ranks.cuts(sealed.scored.score[:, 0], limit.group_of[sealed.group])
    if cuts is None:
        return None
    # The last row is for the groups that are not compared.
    cuts = np.vstack([cuts, np.average(cuts, axis=0, weights=ranks.rows + 1)])[limit.group_of]
    levels = np.arange(cuts.shape[1] + 1)
    rule = Rule(-levels[None, :].astype(np.float64), offsets_of(cuts)[:, None], levels)
    below = limit.merged(sealed.counts(rule))[0].cumsum(1)[:, :-1]
    return rule if (np.abs(below - ranks.below) <= ranks.window[:, None]).all() else None


def _windows(score: Array, group: Array, rows: Array) -> Array:
    """Half the longest tie that a group's sealed scores are likely to hold, going by its training rows."""
    windows = np.zeros_like(rows)
    for index, size in enumerate(rows):
        ties = np.unique(score[group == index], return_counts=True)[1]
        # The tie that holds a random row, but for the worst few rows.
        others = np.quantile(np.repeat(ties, ties) - 1, 0.999) * size / ties.sum() if len(ties) else size
        windows[index] = np.ceil((others + np.sqrt(others)) / 2)
    return windows
