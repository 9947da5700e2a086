"""The least that a z of levels can tell, given its counts of strata by groups by levels.

`histograms.py` bounds each figure from its worse side, to show that a limit is kept. These bounds are from
the better side, to show that one is broken. The counts choose the pair of groups and the set of levels, so
here all choices share the risk.
"""

import numpy as np
from scipy import stats

from . import histograms
from .histograms import Array, shares
from .intervals import rate_with_margins


def least_gap(counts: Array, risk: float) -> float:
    """The best set for a pair is the levels that are commoner in its first group."""
    n_strata, n_groups, n_levels = counts.shape
    if n_levels == 1:
        return 0.0
    risk /= n_strata * n_groups * (n_groups - 1) * (2 ** (n_levels - 1) - 1)
    least = 0.0
    for stratum in counts:
        present = stratum[stratum.any(1)]
        first, second = (present[each] for each in np.triu_indices(len(present), 1))
        chosen = shares(first) > shares(second)
        high, under, _ = rate_with_margins((first * chosen).sum(1), first.sum(1), risk)
        low, _, over = rate_with_margins((second * chosen).sum(1), second.sum(1), risk)
        least = (high - low - np.hypot(under, over)).max(initial=least)
    return float(least)


def greatest_ratio(counts: Array, risk: float) -> float:
    sizes = counts.sum(-1, keepdims=True)
    rate, under, over = rate_with_margins(counts, sizes.clip(min=1e-9), risk / (2 * counts.size))
    lowest = np.where(sizes > 0, rate + over, 1.0).min(1)
    highest = np.where(sizes > 0, rate - under, 0.0).max(1)
    return float((lowest[highest > 0] / highest[highest > 0]).min(initial=1.0))


def least_leakage(counts: Array, risk: float) -> float:
    """With n rows, the plug-in estimate is J = I + N(0, V / n) + chi2(df) / 2n, where V is the variance of a
    row's log ratio, and df = strata (groups - 1) (levels - 1). Each random term gets half the risk.
    """
    n_strata, n_groups, n_levels = counts.shape
    rows, estimate = counts.sum(), histograms.leakage(counts)
    if not estimate:
        return 0.0
    independent = counts.sum(2, keepdims=True) * shares(counts.sum(1, keepdims=True))
    seen = counts > 0
    variance = np.average((np.log(counts[seen] / independent[seen]) - estimate) ** 2, weights=counts[seen])
    noise = stats.norm.isf(risk / 2) * np.sqrt(variance / rows)
    bias = stats.chi2.isf(risk / 2, n_strata * (n_groups - 1) * (n_levels - 1)) / (2 * rows)
    return max(0.0, float(estimate - noise - bias))
