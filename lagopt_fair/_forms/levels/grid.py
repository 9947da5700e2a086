"""The levels of a score before any limit shifts them, and the ways to merge them into fewer."""

from typing import NamedTuple

import numpy as np

from ..._evidence.histograms import Array
from ..._problem.config import MOST_LEVELS
from .rule import Rule, offsets_of

USUAL_LEVELS = 8
_LEAST_SIDE = 0.05


class Grid(NamedTuple):
    """`mergers[n]` maps the rule's fine levels to n levels, and `splits` lists the ways to make two."""

    rule: Rule
    mergers: dict[int, Array]
    splits: list[Array]


def grid_of(
    score: Array, shape: tuple[int, int], n_levels: int, decision: float | None, decides: bool
) -> Grid:
    """For a fit with `shape` groups by classes.

    Args:
        decision: The score at which a most accurate decision changes, if there is one.
        decides: Whether the levels must be the most accurate decisions themselves.
    """
    if score.shape[1] > 1:
        return _by_class(score, shape, decides)
    values = score[:, 0]
    cuts, first = np.zeros(0) if decides else _lloyd_cuts(values, max(n_levels, USUAL_LEVELS)), []
    if decision is not None and (decides or _LEAST_SIDE <= (values > decision).mean() <= 1 - _LEAST_SIDE):
        others = np.delete(cuts, np.abs(cuts - decision).argsort()[:1])
        cuts = np.sort(np.append(others, decision))
        first = [int(np.searchsorted(cuts, decision))]
    fine = np.arange(len(cuts) + 1)
    rule = Rule(
        -fine[None, :].astype(np.float64),
        np.tile(offsets_of(cuts) if len(cuts) else [0.0], (*shape, 1)),
        fine,
    )
    order = _most_telling_first(values, np.searchsorted(cuts, values), len(cuts), first)
    mergers = {count + 1: np.searchsorted(sorted(order[:count]), fine) for count in range(len(cuts) + 1)}
    return Grid(rule, mergers, [(fine > cut).astype(np.int64) for cut in range(len(cuts))])


def _by_class(score: Array, shape: tuple[int, int], decides: bool) -> Grid:
    """A level for each likeliest class. Where there are to be fewer, the rarest classes share one."""
    fine = np.arange(score.shape[1])
    rule = Rule(-np.eye(len(fine)), np.zeros((*shape, len(fine))), fine)
    by_size = (-score.sum(0)).argsort(kind="stable")
    mergers = {}
    for count in range(1, min(len(fine), MOST_LEVELS) + 1):
        shared_by_the_rest = np.where(np.isin(fine, by_size[:count]), fine, by_size[count - 1])
        mergers[count] = np.unique(shared_by_the_rest, return_inverse=True)[1]
    return Grid(
        rule, mergers, [] if decides else [(fine == each).astype(np.int64) for each in by_size[:MOST_LEVELS]]
    )


def _lloyd_cuts(values: Array, n_levels: int) -> Array:
    """Those of k-means in one dimension. Outliers are clipped, as they would get levels of their own."""
    values = values.clip(*np.quantile(values, [0.01, 0.99])).round(6)
    cuts: Array = np.quantile(values, np.arange(1, n_levels) / n_levels)
    for _ in range(20):
        level = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
        means = np.bincount(level, values) / np.bincount(level)
        cuts = (means[1:] + means[:-1]) / 2
    return cuts


def _most_telling_first(values: Array, level: Array, n_cuts: int, first: list[int]) -> list[int]:
    """The cuts in the order in which a greedy search for the most explained variance takes them."""
    sums, rows = (np.bincount(level, each, n_cuts + 1) for each in (values, None))

    def explained(cuts: list[int]) -> float:
        starts = [0, *(cut + 1 for cut in sorted(cuts))]
        return float((np.add.reduceat(sums, starts) ** 2 / np.add.reduceat(rows, starts).clip(min=1)).sum())

    order = list(first)
    while rest := [cut for cut in range(n_cuts) if cut not in order]:
        order.append(max(rest, key=lambda cut: explained([*order, cut])))
    return order
