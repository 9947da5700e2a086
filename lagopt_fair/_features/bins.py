"""Ordered bins of about equal share that never split equal values."""

import numpy as np
from numpy.typing import NDArray

MAX_BINS = 64
MIN_BINS = 4
ROWS_PER_BIN = 15


def learn_bins(values: NDArray[np.float64], counts: NDArray[np.int64]) -> tuple[list[float], list[float]]:
    """The edges between the bins, and each bin's share of the rows."""
    largest = np.finfo(np.float64).max
    values, merged = np.unique(values.clip(-largest, largest), return_inverse=True)
    weights = np.bincount(merged, weights=counts).astype(np.float64)
    most = min(MAX_BINS, max(MIN_BINS, int(counts.sum()) // ROWS_PER_BIN))
    starts = np.arange(1, len(values))
    # Setting heavy values apart can add bins, so aim lower until the total fits.
    for aim in range(most, 1, -1):
        if len(starts) < most:
            break
        starts = _bin_starts(weights, aim)
    below, above = values[starts - 1], values[starts]
    halfway = below / 2 + above / 2
    edges = np.where(halfway < above, halfway, below)  # Neighbouring floats have no halfway.
    shares = np.add.reduceat(weights, np.append(0, starts)) / weights.sum()
    return edges.tolist(), shares.tolist()


def bin_medians(values: NDArray[np.float64], counts: NDArray[np.int64], shares: list[float]) -> list[float]:
    """For each bin, the value of its middle row, or the nearest finite value."""
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    values = values.clip(finite.min(), finite.max())
    order = np.argsort(values)
    middles = (np.cumsum(shares) - np.array(shares) / 2) * counts.sum()
    medians: list[float] = values[order][np.searchsorted(counts[order].cumsum(), middles)].tolist()
    return medians


def _bin_starts(weights: NDArray[np.float64], n_bins: int) -> NDArray[np.int64]:
    """Where each bin after the first starts. A value that would fill a bin counts as exactly one."""
    heavy = np.zeros(len(weights), dtype=bool)
    while True:
        size = weights[~heavy].sum() / (n_bins - heavy.sum())
        grown = weights >= size
        if grown.sum() <= heavy.sum():
            break
        heavy = grown
    capped = np.minimum(weights, size)
    bins = (np.cumsum(capped) - capped / 2) // size
    return np.flatnonzero((np.diff(bins) > 0) | heavy[1:] | heavy[:-1]) + 1
