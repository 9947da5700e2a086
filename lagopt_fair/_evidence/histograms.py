"""What a z of K levels tells of the groups, from counts of strata by groups by levels.

On the counted rows themselves the figures are exact. The bounds are for the population that those rows were
drawn from, independently of the encoder. docs/certificates.md gives the argument.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr, xlogy

from lagopt.bounds import corner_risks, share_limits

Array = NDArray[Any]


def shares(counts: Array) -> Array:
    found: Array = counts / counts.sum(-1, keepdims=True).clip(min=1e-300)
    return found


def sets_of_levels(n_levels: int) -> Array:
    """Levels by sets, with one of each set and its complement: every decision that z allows."""
    return (np.arange(1, 2 ** (n_levels - 1)) >> np.arange(n_levels)[:, None] & 1).astype(np.float64)


def gap(counts: Array) -> float:
    """The largest difference between two groups of a stratum in the share of any set of levels."""
    rates = _among_present(shares(counts) @ sets_of_levels(counts.shape[-1]), counts)
    return float(np.nan_to_num(np.fmax.reduce(rates, 1) - np.fmin.reduce(rates, 1)).max(initial=0.0))


def ratio(counts: Array) -> float:
    """The least ratio of two groups' shares of a set of levels. It is reached at one level."""
    rates = _among_present(shares(counts), counts)
    lowest, highest = np.fmin.reduce(rates, 1), np.fmax.reduce(rates, 1)
    return float((lowest[highest > 0] / highest[highest > 0]).min(initial=1.0))


def leakage(counts: Array) -> float:
    """I(z; group | stratum), in nats."""
    independent = counts.sum(2, keepdims=True) * shares(counts.sum(1, keepdims=True))
    return max(0.0, float(rel_entr(counts, independent).sum() / max(counts.sum(), 1e-300)))


def gap_bound(counts: Array, risk: float) -> float:
    """The true worst pair and set are fixed, so the largest of their bounds needs no union bound."""
    if counts.shape[-1] == 1:
        return 0.0
    high, low = _limits(counts @ sets_of_levels(counts.shape[-1]), counts.sum(-1, keepdims=True), risk)
    return min(1.0, _widest_difference(high, low))


def ratio_bound(counts: Array, risk: float) -> float:
    """A lower bound, by the same argument."""
    if counts.shape[-1] == 1:
        return 1.0
    high, low = _limits(counts, counts.sum(-1, keepdims=True), risk)
    return min(1.0, float(np.exp(-_widest_difference(np.log(high), np.log(low.clip(min=1e-300))))))


def leakage_bound(counts: Array, risk: float, limit: float) -> float:
    """With n rows, a plug-in estimate J, and any t in (0, 1) that was chosen without the levels,

        I <= (t J + ln(1 / risk) / n) / k(t),    k(t) = (1 - R^(1-t) + (1-t)(R - 1)) / (R ln R - R + 1)

    where 1 / R is the least share of a group in a stratum. t is the best for meeting `limit`.
    """
    if counts.shape[-1] == 1:
        return 0.0
    sizes = counts.sum(-1)
    if not sizes.all():
        return float(np.log(counts.shape[1]))
    most, t = max(1.001, 1 / shares(sizes).min()), np.geomspace(1e-4, 0.9, 200)
    k = (1 - most ** (1 - t) + (1 - t) * (most - 1)) / (xlogy(most, most) - most + 1)
    chance = np.log(1 / risk) / sizes.sum()
    best = ((min(limit, np.log(most)) * k - chance) / t).argmax()
    return float((t[best] * leakage(counts) + chance) / k[best])


def _among_present(rates: Array, counts: Array) -> Array:
    return np.where(counts.sum(-1, keepdims=True) > 0, rates, np.nan)


def _limits(yes: Array, rows: Array, risk: float) -> tuple[Array, Array]:
    """The upper and the lower limits, with a last axis of the corners at which two groups are compared."""
    low, high = share_limits(yes[..., None], rows[..., None], corner_risks(risk))
    return high, low[..., ::-1]


def _widest_difference(high: Array, low: Array) -> float:
    """The largest high[a] - low[b] over two different groups, along axis 1, with no table of all pairs."""
    lowest = np.partition(low, 1, axis=1)[:, :2]
    of_the_others = np.where(low == lowest[:, :1], lowest[:, 1:], lowest[:, :1])
    return float((high - of_the_others).max())
