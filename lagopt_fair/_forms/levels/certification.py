"""The one use of the sealed rows: placing the cuts at their order statistics, or else climbing the ladder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._evidence.histograms import Array, shares
from .comparison import Comparison
from .ladder import Rung, ladder_of
from .quantiles import SHARE_FOR_DRAWS, Ranks
from .rule import Labelled, Rule, offsets_of

_SHARE_FOR_THE_FALLBACK = 0.05
_SAFE_FORECAST = 0.85  # A ladder is expected to end about here.


class Certified(NamedTuple):
    """A rule, the rung that it came from, and its bound for each limit."""

    rule: Rule
    rung: Rung
    bounds: list[float]


def certify(
    rungs: Sequence[Rung],
    training: Labelled,
    sealed: Labelled,
    expected: Array,
    limits: Sequence[Comparison],
    seed: int,
) -> Certified:
    """The most useful rule that is shown to meet all limits. A rule of one level always does."""
    ladder = ladder_of(rungs, expected, limits)
    if not _can_use_ranks(training, limits):
        return _climb(rungs[0], ladder, sealed, limits, 1.0)
    group_of = limits[0].group_of
    rows = np.bincount(group_of[sealed.group] + 1, minlength=limits[0].shape[1] + 1)[1:]
    window = _windows(training.scored.score[:, 0], group_of[training.group], rows)
    chosen = _best_ranks(rungs, rows, window, limits, np.random.default_rng(seed))
    to_beat = max((rung.utility for used, rung in ladder if used <= _SAFE_FORECAST), default=0.0)
    if chosen is None or chosen[0].utility < to_beat:
        return _climb(rungs[0], ladder, sealed, limits, 1 - SHARE_FOR_DRAWS)
    rung, ranks, bounds = chosen
    if (rule := _cut_at(ranks, sealed, limits[0])) is None:
        return _climb(rungs[0], ladder, sealed, limits, _SHARE_FOR_THE_FALLBACK)
    return Certified(rule, rung, bounds)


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
    passed = Certified(constant, any_rung._replace(rule=constant, utility=0.0), bounds)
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


def _best_ranks(
    rungs: Sequence[Rung],
    rows: Array,
    window: Array,
    limits: Sequence[Comparison],
    random: np.random.Generator,
) -> tuple[Rung, Ranks, list[float]] | None:
    """The most useful rung whose shares meet the limits. It needs no sealed row, only their number."""
    risk = (1 - _SHARE_FOR_THE_FALLBACK) * min(each.risk for each in limits)

    for rung in sorted((each for each in rungs if each.utility), key=lambda each: -each.utility):
        if all(each.allows(each.exact(rung.counts)) for each in limits):
            ranks = Ranks.of(shares(limits[0].merged(rung.counts)[0]), rows, window)
            if not ranks.might_meet(limits, risk, random):
                continue
            bounds = ranks.bounds(limits, risk, len(rungs), random)
            if all(each.allows(bound) for each, bound in zip(limits, bounds, strict=True)):
                return rung, ranks, bounds
    return None
