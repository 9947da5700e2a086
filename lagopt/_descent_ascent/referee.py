"""Ranking iterates, and keeping the best."""

import math
from typing import Any

import torch
from torch import Tensor

from .._checkpoint import require_same_terms
from .._layout import Layout, or_else
from .._protocols import Estimate
from .evaluator import Check, Evaluator
from .players import Players

_EQUALITY_TOLERANCE = 1e-3


class Referee:
    def __init__(self, evaluator: Evaluator, layout: Layout, players: Players, fixed: Tensor) -> None:
        self._evaluator, self._layout, self._players, self._fixed = evaluator, layout, players, fixed
        self.check, self.audited = evaluator.check, evaluator.audited
        self.scale = torch.where(layout.limit == 0, 1.0, layout.limit.abs())
        self.tolerance = or_else(layout.tolerance, _EQUALITY_TOLERANCE * self.scale * layout.equality)
        self.compares_objectives = not players.objective_is_opposed
        self.best: Check | None = None
        self.best_weights: list[Tensor] = []
        self._unaudited = self._unaudited_best = layout.limit
        # No verdict is taken on a file's word: the terms or their audits may have changed since.
        self._is_from_file = False

    def judge(self, check: Check) -> tuple[Check, Tensor]:
        self._unaudited = check.values
        return self._evaluator.audit(check)

    def offer(self, check: Check) -> None:
        """Keep the present iterate if it is the best judged so far. Any trained one beats the start."""
        if check.judged and (self.best is None or not self.best.step or not self.prefers(self.best, check)):
            self.best, self.best_weights = check, self._players.snapshot()
            self._unaudited_best, self._is_from_file = self._unaudited, False

    def prefers(self, earlier: Check, later: Check) -> bool:
        """An objective with adversaries looks best while they are weak, so there only the limits count."""
        parts = 2 if self.compares_objectives else 1
        return self.rank(earlier)[:parts] < self.rank(later)[:parts]

    def return_to_best(self, step: int) -> Check:
        """Put the best weights back. State outside them may have moved since, so they are checked again."""
        best = self.best
        assert best is not None
        self._players.restore(self.best_weights)
        if best.step == step and not self._is_from_file:
            return best
        again = self.check(best.step, best.multipliers)
        if again.judged:
            return again
        if torch.equal(again.values, self._unaudited_best) and not self._is_from_file:
            return best
        return self.judge(again)[0]

    def not_finite(self, check: Check) -> str:
        """What is not finite at the present iterate, for a message."""
        if not math.isfinite(check.objective):
            return "the objective, on the validation data"
        if names := self._layout.named(~check.values.isfinite() & ~self._layout.off):
            return f"{names} (or it has no rows), on the validation data"
        return "" if self._players.are_finite() else "the model's parameters"

    def beyond(self, values: Tensor) -> Tensor:
        """How far each entry is past its limit and tolerance."""
        return (self._layout.excess(values) - self.tolerance).relu()

    def rank(self, check: Check) -> tuple[float, float]:
        """Lower is better: first by violation, then by objective.

        A constraint with a fixed multiplier is a penalty, and counts as one. Otherwise an untrained model
        that happens to keep the limit would beat the penalised optimum that the user asked for.
        """
        layout = self._layout
        broken = float((self.beyond(check.values) / self.scale)[~self._fixed].sum())
        violation = layout.violation(check.values)
        # An equality is met within a band. Pricing the band keeps the best iterate off its cheap edge.
        price = torch.where(
            self._fixed, check.multipliers * violation, 2 * (check.multipliers * violation).abs()
        )
        penalised = check.objective + float(price[(self._fixed | layout.equality) & ~layout.off].sum())
        return (broken, penalised) if math.isfinite(penalised) else (math.inf, math.inf)

    def estimates(self, check: Check) -> dict[str, Estimate]:
        return {name: Estimate(*parts) for name, parts in check.estimates.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._evaluator.seed, "best": self.best, "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any], present: Check) -> None:
        """`present` is the saved check of the weights that the model now has."""
        self._evaluator.seed = state["seed"]
        found = self.check(present.step, present.multipliers)
        require_same_terms((present.objective, present.values), (found.objective, found.values))
        self.best = None if state["best"] is None else Check(*state["best"])
        self.best_weights, self._is_from_file = state["best_weights"], True
