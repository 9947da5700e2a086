"""Cross-fitting: every row is scored by a model that did not learn from it.

Otherwise z would predict the label better inside the release than on new rows, and leak the labels. A row's
model is picked by a hash of its coded columns, so equal rows get the same one, in training or not.
"""

import numpy as np

from ..._evidence.histograms import Array

_COMMON = 100


def row_hashes(codes: Array, seed: int) -> Array:
    """64 bits for each row, by SplitMix64's mixing. Stored encoders rely on it, so it must not change."""
    hashes = np.full(len(codes), seed, dtype=np.uint64)
    for column in codes.T:
        hashes += column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ hashes >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        hashes = (hashes ^ hashes >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        hashes ^= hashes >> np.uint64(31)
    return hashes


def fold_of(hashes: Array, n_folds: int) -> Array:
    folds: Array = (hashes % np.uint64(n_folds)).astype(np.int64)
    return folds


def learning_rows(hashes: Array, n_folds: int) -> list[Array]:
    """For each fold's model, which rows it may learn from.

    A row with many equals has next to no say in their score, and without them a narrow table could not be
    learned. So of those, each model is spared only some, to stop by.
    """
    _, kind, equals = np.unique(hashes, return_inverse=True, return_counts=True)
    fold = np.where(equals[kind] >= _COMMON, np.arange(len(hashes)) % n_folds, fold_of(hashes, n_folds))
    return [fold != each for each in range(n_folds)]
