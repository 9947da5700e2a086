"""The limits that each file is held to: gaps, ratios and leakages, as plain values that can be stored."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._evidence.comparison import Comparison
from .._features.task import Task
from .._problem.terms import constraints_of
from .._terms.adversary import GroupLimit
from .._terms.gap import Gap, ParityRatio
from .._terms.leakage import Leakage
from .._terms.strata import Given
from .._verdict import Verdict


@dataclass(frozen=True)
class FileLimit:
    """`columns` are the sensitive ones that it is about, or none for all."""

    name: str
    measure: Literal["gap", "ratio", "leakage"]
    columns: Sequence[str]
    given: Given
    tolerance: float

    def comparison(self, task: Task, verdict: Verdict) -> Comparison:
        """Its maps have one more entry at their end, for the code -1: a group or class that is not known."""
        groups, coarser = task.groups.project(self.columns or task.groups.columns)
        is_pooled, is_left_out = (
            np.isin(groups.names, list(each)) for each in (verdict.pooled, verdict.measured)
        )
        is_own = ~is_pooled & ~is_left_out
        renumbered = np.where(is_own, is_own.cumsum() - 1, np.where(is_pooled, is_own.sum(), -1))
        classes = np.append(np.arange(task.counts.shape[1]), -1)
        stratum_of = classes if self.given == "label" else np.zeros_like(classes)
        if self.given == "positive":
            stratum_of = np.where(classes == task.needed_label(self.name).positive, 0, -1)
        limit = verdict.limit + (-self.tolerance if self.measure == "ratio" else self.tolerance)
        return Comparison(self.name, self.measure, limit, 0.0, np.append(renumbered[coarser], -1), stratum_of)


def file_limits_of(terms: Iterable[object]) -> list[FileLimit]:
    return [
        FileLimit(term.name, _measure(term), list(term.of), term.given, term.tolerance)
        for term in terms
        if isinstance(term, Gap | Leakage)
    ]


def file_limits_by_name(verdict: Mapping[str, Verdict]) -> list[FileLimit]:
    """For a stored encoder that does not list them. A name that is not registered gives none."""
    terms = []
    for name, each in verdict.items():
        with suppress(ValueError):
            terms += constraints_of({name: each.limit}, 0.95)
    return file_limits_of(terms)


def _measure(term: GroupLimit) -> Literal["gap", "ratio", "leakage"]:
    return "ratio" if isinstance(term, ParityRatio) else "gap" if isinstance(term, Gap) else "leakage"
