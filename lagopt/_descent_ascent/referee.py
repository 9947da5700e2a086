"""Judging iterates on the validation data, and keeping the best."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._checkpoint import require_same_terms
from .._layout import Layout
from .._protocols import Audited, Estimate
from .._randomness import RandomStream
from .._solver import Statement
from .outputs import Outputs
from .players import Players
from .whole_data import read_all

_EQUALITY_TOLERANCE = 1e-3


class Check(NamedTuple):
    """An iterate's standing. Until it is `judged`, `values` lacks the audits and proves nothing."""

    step: int
    objective: float
    values: Tensor
    multipliers: Tensor
    judged: bool
    estimates: dict[str, tuple[Any, ...]]


class Referee:
    def __init__(self, statement: Statement, layout: Layout, players: Players, fixed: Tensor) -> None:
        self._statement, self._layout, self._players, self._fixed = statement, layout, players, fixed
        data = [None] if statement.data is None else statement.data
        held_out = data if statement.validation is None else statement.validation
        self._training = Outputs(players.model, data, statement.device)
        self._validation = Outputs(players.model, held_out, statement.device)
        self._seed = int(torch.randint(2**62, ()))
        self._auditors = {name: c for name, c in statement.constraints.items() if isinstance(c, Audited)}
        self.audited = layout.spread([float(name in self._auditors) for name in layout.slices]).bool()
        self.scale = torch.where(layout.limit == 0, 1.0, layout.limit.abs())
        self.tolerance = layout.declared("tolerance", layout.equality * _EQUALITY_TOLERANCE * self.scale)
        self.compares_objectives = not players.objective_is_opposed
        self.best: Check | None = None
        self.best_weights: list[Tensor] = []
        self._unaudited = self._unaudited_best = layout.limit
        # No verdict is taken on a file's word: the terms or their audits may have changed since.
        self._is_from_file = False

    def check(self, step: int, multipliers: Tensor) -> Check:
        self._players.train(False)
        team = self._statement.team
        # Every process judges all rows, unsplit. The draws are the same at every check, so that two checks
        # differ by the model alone.
        with team.working(), RandomStream(self._seed, self._statement.device):
            self._players.agree()
            found = read_all(self._statement, self._layout, self._validation)
            if step == 0:
                team.require_same_values(*found)
            objective, values = team.first("a check", found)
        self._players.train(True)
        return Check(step, objective, values, multipliers.clone(), not self._auditors, {})

    def judge(self, check: Check) -> tuple[Check, Tensor]:
        """Audit the present iterate. Also returns how far each verdict lies from its estimate."""
        values, half_width = check.values.clone(), torch.zeros_like(check.values)
        estimates, self._unaudited = {}, check.values
        self._players.train(False)
        for name, auditor in self._auditors.items():
            with RandomStream(self._seed + 1, self._statement.device):
                found = auditor.audit(self._validation, self._training)
            estimates[name] = self._statement.team.first("an audit", found)
            where = self._layout.slices[name]
            middle, low, high = (
                torch.as_tensor(part, dtype=values.dtype, device=values.device).reshape(-1)
                for part in estimates[name][:3]
            )
            limit, sign = self._layout.limit[where], self._layout.sign[where]
            high_is_worse = torch.where(self._layout.equality[where], high - limit > limit - low, sign > 0)
            high_is_worse |= self._layout.equality[where] & high.isnan()
            values[where] = torch.where(high_is_worse, high, low)
            half_width[where] = (values[where] - middle).abs()
        self._players.train(True)
        plain = {name: tuple(found) for name, found in estimates.items()}
        return check._replace(values=values, judged=True, estimates=plain), half_width

    def offer(self, check: Check) -> None:
        """Keep the present iterate if it is the best judged so far."""
        if check.judged and (self.best is None or not self.prefers(self.best, check)):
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
        return {"seed": self._seed, "best": self.best, "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any], present: Check) -> None:
        """`present` is the saved check of the weights that the model now has."""
        self._seed = state["seed"]
        found = self.check(present.step, present.multipliers)
        require_same_terms((present.objective, present.values), (found.objective, found.values))
        self.best = None if state["best"] is None else Check(*state["best"])
        self.best_weights, self._is_from_file = state["best_weights"], True
