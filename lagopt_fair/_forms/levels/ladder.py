"""Rules from the fairest to the most useful, chosen without the sealed rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from ..._evidence.comparison import Comparison
from ..._evidence.histograms import Array, shares
from .grid import Grid
from .multipliers import shifted_offsets
from .rule import Labelled, Rule, counted

_RUNGS_BETWEEN_SOLUTIONS = 10
_MOST_SETTINGS_SOLVED = 4
_MOST_NOISE = 0.35


@dataclass(frozen=True, eq=False)
class Rung:
    """A candidate encoder.

    Attributes:
        counts: Of the training rows: groups by classes by levels.
        utility: The variance of their scores that the levels explain.
        shift: The furthest that the multipliers have moved a cut.
        is_fairest: Whether it is meant to give all groups the same shares.
    """

    rule: Rule
    counts: Array
    utility: float
    shift: float
    is_fairest: bool = False


def candidates(
    grid: Grid,
    training: Labelled,
    sealed: Array,
    settings: Sequence[Sequence[Comparison]],
    n_levels: int | None,
) -> list[list[Rung]]:
    """The fairest cuts with ever more levels, followed by ever smaller shifts at the most levels.

    Args:
        sealed: The rows expected for the certificate, groups by classes.
        settings: Values of the same limits, from the tightest on. Each gets a list, and they share rungs.
    """
    active = [[each for each in limits if each.is_active] for limits in settings]
    solutions = [grid.rule.offsets]
    if active[0] and grid.rule.n_levels > 1:
        solved = np.unique(np.linspace(0, len(active) - 1, _MOST_SETTINGS_SOLVED).round().astype(int))
        solutions = shifted_offsets(grid.rule, training, sealed, [active[index] for index in solved])
    steps = np.linspace(0, 1, _RUNGS_BETWEEN_SOLUTIONS + 1)[1:]
    between = [one + step * (other - one) for one, other in pairwise(solutions) for step in steps]
    path = [_merger_of(grid, offsets, training) for offsets in between]
    fairest = _merger_of(grid, solutions[0], training, is_fairest=bool(active[0]))
    by_count = {count: fairest(merged) for count, merged in grid.mergers.items()}
    splits = _fallbacks([fairest(merged) for merged in grid.splits], by_count.get(2))

    @cache
    def rungs(most: int) -> list[Rung]:
        fewer = [by_count[count] for count in range(min(2, most), most + 1)]
        return [*fewer, *(rung_of(grid.mergers[most]) for rung_of in path), *splits]

    noise = _noise_of(grid, training.counts(replace(grid.rule, offsets=solutions[0])), sealed, active[0])
    return [rungs(min(n_levels or _levels_that_fit(grid, noise, each), max(grid.mergers))) for each in active]


def ladder_of(rungs: Sequence[Rung], sealed: Array, limits: Sequence[Comparison]) -> list[tuple[float, Rung]]:
    """The rungs with the share of the limits that each is forecast to use. Both that and utility rise."""
    forecasts = [forecast(rung, sealed, limits) for rung in rungs]
    ladder: list[tuple[float, Rung]] = []
    for index in np.lexsort(([-rung.utility for rung in rungs], forecasts)):
        if rungs[index].utility > (ladder[-1][1].utility if ladder else 0.0):
            ladder.append((forecasts[index], rungs[index]))
    return ladder


def forecast(rung: Rung, sealed: Array, limits: Sequence[Comparison]) -> float:
    expected = shares(rung.counts) * sealed[..., None]
    return max((float(each.used(each.bound(expected))) for each in limits), default=0.0)


def _merger_of(
    grid: Grid, offsets: Array, training: Labelled, *, is_fairest: bool = False
) -> Callable[[Array], Rung]:
    """From a way to merge the fine levels at these offsets, to its rung."""
    rule = replace(grid.rule, offsets=offsets)
    shift = float(np.abs(np.diff(offsets - grid.rule.offsets)).max(initial=0.0))
    fine, n_fine = rule.fine_levels(training.scored), len(rule.merged)
    counts = counted(fine, training.group, training.label, (*training.shape, n_fine))
    score = training.scored.score - training.scored.score.mean(0)
    sums, rows = np.stack([np.bincount(fine, each, n_fine) for each in score.T]), counts.sum((0, 1))

    def rung_of(merged: Array) -> Rung:
        each = rule.merging(merged, rows > 0)
        into = np.eye(each.n_levels)[each.merged]
        utility = ((sums @ into) ** 2 / (rows @ into)).sum() / rows.sum()
        return Rung(each, counts @ into, float(utility) if each.n_levels > 1 else 0.0, shift, is_fairest)

    return rung_of


def _fallbacks(splits: Sequence[Rung], preferred: Rung | None) -> list[Rung]:
    """Uneven splits are easier to certify. They rank below the `preferred` one, which decides best."""
    best = max((each.utility for each in splits), default=0.0)
    scale = preferred.utility / best / 2 if preferred and preferred.utility and best else 1.0
    return [replace(each, utility=scale * each.utility) for each in splits if each.utility]


def _noise_of(
    grid: Grid, counts: Array, sealed: Array, limits: Sequence[Comparison]
) -> Callable[[int], Array]:
    """From a number of levels, to limits by draws of the figure that chance alone gives."""
    random, drawn = np.random.default_rng(0), []
    for limit in limits:
        pooled = shares(limit.merged(counts).sum(1, keepdims=True) + 1e-9)
        rows = limit.merged(sealed[..., None])[..., 0].round().astype(np.int64)
        drawn.append((limit, [random.multinomial(rows, pooled) for _ in range(200)]))

    @cache
    def noise(count: int) -> Array:
        into = np.eye(count)[grid.mergers[count]]
        return np.array([[limit.of(one @ into) for one in draws] for limit, draws in drawn])

    return noise


def _levels_that_fit(grid: Grid, noise: Callable[[int], Array], limits: Sequence[Comparison]) -> int:
    """The most levels K at which chance alone takes under `_MOST_NOISE` + 1 / K of each limit.

    The first few levels are worth the most, so they may take more.
    """
    for count in sorted(grid.mergers, reverse=True):
        if count <= 2 or all(
            np.quantile(limit.used(draws), 0.9) <= _MOST_NOISE + 1 / count
            for limit, draws in zip(limits, noise(count), strict=True)
        ):
            return count
    return 1
