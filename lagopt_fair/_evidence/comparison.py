"""A limit, as the groups and strata that it compares, with its figure and bound on counts of levels."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from . import histograms
from .histograms import Array


@dataclass(frozen=True)
class Comparison:
    """Which groups a limit compares, among which rows, and by what.

    Attributes:
        group_of: For each of the fit's groups, the one that it belongs to here, or -1 for none.
        stratum_of: For each class of the label, the stratum within which groups are compared, or -1 for none.
    """

    name: str
    measure: Literal["gap", "ratio", "leakage"]
    limit: float
    risk: float
    group_of: Array
    stratum_of: Array

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.stratum_of.max()) + 1, int(self.group_of.max()) + 1

    @property
    def is_conditional(self) -> bool:
        return bool(self.stratum_of.any())

    @property
    def is_active(self) -> bool:
        """Whether any z could break it."""
        if self.measure == "leakage":
            return self.limit < np.inf
        return self.limit > 0 if self.measure == "ratio" else self.limit < 1

    @property
    def kind(self) -> Hashable:
        """The same for limits that differ only in their value."""
        return self.measure, self.risk, self.is_active, self.group_of.tobytes(), self.stratum_of.tobytes()

    def merged(self, counts: Array) -> Array:
        """From the fit's groups by classes by levels, to this limit's strata by groups by levels."""
        merged = np.zeros((self.shape[0] + 1, self.shape[1] + 1, counts.shape[-1]))
        np.add.at(merged, (self.stratum_of[None, :], self.group_of[:, None]), counts)
        return merged[:-1, :-1]

    def exact(self, counts: Array) -> float:
        return self.of(self.merged(counts))

    def of(self, merged: Array) -> float:
        measure = {"gap": histograms.gap, "ratio": histograms.ratio, "leakage": histograms.leakage}[
            self.measure
        ]
        return measure(merged)

    def bound(self, counts: Array, risk_share: float = 1.0) -> float:
        return self.bound_of(self.merged(counts), risk_share)

    def bound_of(self, merged: Array, risk_share: float = 1.0) -> float:
        risk = self.risk * risk_share
        if self.measure == "leakage":
            return histograms.leakage_bound(merged, risk, self.limit)
        return _bound(self.measure, merged.astype(np.float64).tobytes(), merged.shape, risk)

    def allows(self, value: Array | float) -> Array:
        return np.asarray(value >= self.limit if self.measure == "ratio" else value <= self.limit)

    def used(self, value: Array | float) -> Array:
        """The share of the limit that a value takes: above 1 if it breaks it."""
        if not self.is_active:
            return np.zeros_like(value)
        if self.measure == "ratio":
            return np.asarray(np.log(np.maximum(value, 1e-300)) / min(np.log(self.limit), -1e-12))
        return np.asarray(value / max(self.limit, 1e-12))


@lru_cache(maxsize=1_024)
def _bound(measure: str, counts: bytes, shape: tuple[int, ...], risk: float) -> float:
    """The settings of a sweep ask for the same ones."""
    bound = histograms.gap_bound if measure == "gap" else histograms.ratio_bound
    return bound(np.frombuffer(counts).reshape(shape), risk)
