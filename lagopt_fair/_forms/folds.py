"""Cross-fitting: every row is scored by a model that did not learn from it, or from its person's others.

Otherwise z would predict the label better inside the release than on new rows, and leak the labels. A row's
model is picked by a hash of its coded columns, so equal rows get the same one, in training or not.
"""

from dataclasses import dataclass

import numpy as np

from .._evidence.histograms import Array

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


@dataclass(frozen=True)
class Folds:
    """A row's fold is its hash modulo the number of folds, unless it was moved to join its person's rows.

    Attributes:
        moved: The hashes of those training rows, in order, with their bits read as signed numbers.
        moved_to: Their folds.
    """

    moved: Array
    moved_to: Array

    @classmethod
    def learn(cls, hashes: Array, person: Array, n_folds: int) -> tuple["Folds", list[Array]]:
        """Also gives, for each fold's model, which rows it may learn from.

        A row that many persons share has next to no say in their score, and without such rows a narrow table
        could not be learned. So of those, each model is spared only some, to stop by.
        """
        kinds, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
        person = np.unique(person, return_inverse=True)[1]
        holders = np.bincount(np.unique(person * len(kinds) + kind) % len(kinds))
        is_common, usual = holders >= _COMMON, _modulo(kinds, n_folds)
        # A person has the fold of one of their rare rows, and a row that of the first person who holds it.
        of_person, rare = np.arange(person.max() + 1) % n_folds, np.flatnonzero(~is_common[kind])
        persons, one_row = np.unique(person[rare], return_index=True)
        of_person[persons] = usual[kind[rare[one_row]]]
        of_kind = np.where(is_common, usual, of_person[person[first]])
        learning = [
            (of_person[person] != each) & (is_common | (of_kind != each))[kind] for each in range(n_folds)
        ]
        return cls(kinds[of_kind != usual].view(np.int64), of_kind[of_kind != usual]), learning

    def of(self, hashes: Array, n_folds: int) -> Array:
        fold, moved = _modulo(hashes, n_folds), self.moved.view(np.uint64)
        is_moved = np.isin(hashes, moved)
        fold[is_moved] = self.moved_to[np.searchsorted(moved, hashes[is_moved])] % n_folds
        return fold


def _modulo(hashes: Array, n_folds: int) -> Array:
    folds: Array = (hashes % np.uint64(n_folds)).astype(np.int64)
    return folds
