"""Which of two iterates is the better."""

import math

import torch
from torch import Tensor

from .._layout import Layout
from .validator import Evaluation


class Ranking:
    """First by violation, then by objective.

    Attributes:
        compares_objectives: A term with adversaries and no audit looks best while they are weak. So there it
            is false, and only the limits count.
        has_margin: Marks the entries that training holds inside their limit.
    """

    def __init__(self, layout: Layout, fixed: Tensor, *, compares_objectives: bool) -> None:
        self._layout, self._fixed = layout, fixed
        self._scale = torch.where(layout.limit == 0, 1.0, layout.limit.abs())
        self.tolerance = layout.usual_tolerance()
        self.compares_objectives = compares_objectives
        self.has_margin = ~(fixed | layout.equality | layout.off)

    def beyond(self, values: Tensor) -> Tensor:
        """How far each entry is past its limit and tolerance."""
        return (self._layout.excess(values) - self.tolerance).relu()

    def rank(self, evaluation: Evaluation) -> tuple[float, float]:
        """The violation and the cost. Lower is better.

        A constraint with a fixed multiplier is a penalty, and counts in the cost. Otherwise a poor model that
        happens to keep the limit would beat the penalised optimum that the user asked for.
        """
        layout = self._layout
        broken = float((self.beyond(evaluation.bounds) / self._scale)[~self._fixed].sum())
        terms = evaluation.multipliers * layout.violation(evaluation.values)
        # An equality is met within a band. A penalty inside the band keeps the best iterate off its edge.
        penalties = torch.where(self._fixed, terms, 2 * terms.abs())
        cost = evaluation.objective + float(penalties[(self._fixed | layout.equality) & ~layout.off].sum())
        return (broken, cost) if math.isfinite(cost) else (math.inf, math.inf)

    def prefers(self, one: Evaluation, other: Evaluation) -> bool:
        parts = 2 if self.compares_objectives else 1
        return self.rank(one)[:parts] < self.rank(other)[:parts]
