"""Rules from the fairest to the most useful, chosen without the sealed rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._evidence.histograms import Array, shares
from .comparison import Comparison
from .grid import Grid
from .multipliers import shifted_offsets
from .rule import Labelled, Rule, counted

_RUNGS_BETWEEN_SOLUTIONS = 10
_MOST_NOISE = 0.35


class Rung(NamedTuple):
    """A candidate encoder.

    Attributes:
        counts: Of the training rows: groups by classes by levels.
        utility: The variance of their scores that the levels explain.
        shift: The furthest that the multipliers have moved a cut.
    """

    rule: Rule
    counts: Array
    utility: float
    shift: float


def candidates(
    grid: Grid, training: Labelled, sealed: Array, limits: Sequence[Comparison], n_levels: int | None
) -> list[Rung]:
    """The fairest cuts with ever more levels, followed by ever smaller shifts at the most levels.

    `sealed` is the rows expected for the certificate, groups by classes.
    """
    solutions = [grid.rule.offsets]
    if (active := [each for each in limits if each.is_active]) and grid.rule.n_levels > 1:
        solutions = shifted_offsets(grid.rule, training, sealed, active)
    fairest = replace(grid.rule, offsets=solutions[0])
    most = min(
        n_levels or _levels_that_fit(grid, training.counts(fairest), sealed, active), max(grid.mergers)
    )
    steps = np.linspace(0, 1, _RUNGS_BETWEEN_SOLUTIONS + 1)[1:]
    path = [one + step * (other - one) for one, other in pairwise(solutions) for step in steps]
    rungs = _rungs(
        grid, solutions[0], [grid.mergers[count] for count in range(min(2, most), most + 1)], training
    )
    for offsets in path:
        rungs += _rungs(grid, offsets, [grid.mergers[most]], training)
    # The ladder should begin with a rung that can hardly fail, however little it tells.
    splits = [rung for rung in _rungs(grid, solutions[0], grid.splits, training) if rung.utility]
    if splits and most > 1:
        safest = min(splits, key=lambda rung: _forecast(rung, sealed, limits))
        rungs.append(safest._replace(utility=min(safest.utility, rungs[0].utility / 2 or safest.utility)))
    return rungs


def ladder_of(rungs: Sequence[Rung], sealed: Array, limits: Sequence[Comparison]) -> list[tuple[float, Rung]]:
    """The rungs with the share of the limits that each is forecast to use. Both that and utility rise."""
    forecasts = [_forecast(rung, sealed, limits) for rung in rungs]
    ladder: list[tuple[float, Rung]] = []
    for index in np.lexsort(([-rung.utility for rung in rungs], forecasts)):
        if rungs[index].utility > (ladder[-1][1].utility if ladder else 0.0):
            ladder.append((forecasts[index], rungs[index]))
    return ladder


def _forecast(rung: Rung, sealed: Array, limits: Sequence[Comparison]) -> float:
    expected = shares(rung.counts) * sealed[..., None]
    return max((float(each.used(each.bound(expected))) for each in limits), default=0.0)


def _rungs(grid: Grid, offsets: Array, mergers: Sequence[Array], training: Labelled) -> list[Rung]:
    rule = replace(grid.rule, offsets=offsets)
    shift = float(np.abs(np.diff(offsets - grid.rule.offsets)).max(initial=0.0))
    fine, n_fine = rule.fine_levels(training.scored), len(rule.merged)
    counts = counted(fine, training.group, training.label, (*training.shape, n_fine))
    score = training.scored.score - training.scored.score.mean(0)
    sums, rows = np.stack([np.bincount(fine, each, n_fine) for each in score.T]), counts.sum((0, 1))
    rungs = []
    for merged in mergers:
        each = rule.merging(merged, rows > 0)
        into = np.eye(each.n_levels)[each.merged]
        utility = ((sums @ into) ** 2 / (rows @ into)).sum() / len(fine)
        rungs.append(Rung(each, counts @ into, float(utility) if each.n_levels > 1 else 0.0, shift))
    return rungs


def _levels_that_fit(grid: Grid, counts: Array, sealed: Array, limits: Sequence[Comparison]) -> int:
    """The most levels K at which chance alone takes under `_MOST_NOISE` + 1 / K of each limit.

    The first few levels are worth the most, so they may take more.
    """
    random, drawn = np.random.default_rng(0), []
    for limit in limits:
        pooled = shares(limit.merged(counts).sum(1, keepdims=True) + 1e-9)
        rows = limit.merged(sealed[..., None])[..., 0].round().astype(np.int64)
        drawn.append((limit, [random.multinomial(rows, pooled) for _ in range(200)]))
    for count in sorted(grid.mergers, reverse=True):
        into = np.eye(count)[grid.mergers[count]]
        noise = (
            np.quantile([limit.used(limit.of(one @ into)) for one in draws], 0.9) for limit, draws in drawn
        )
        if count <= 2 or all(share <= _MOST_NOISE + 1 / count for share in noise):
            return count
    return 1
