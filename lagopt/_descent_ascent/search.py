"""The solver: steps, a check every so often, and the decision to cool down, repair or stop."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._layout import Layout
from .._solution import Status
from .._solver import Ending, Outcome, Search, Statement
from .aim import Aim
from .batches import Passes, check_reiterable, moved
from .plateau import has_levelled_off
from .players import Players, model_of
from .readings import check_gradients, measure_all
from .referee import Check, Referee
from .schedule import Schedule
from .settings import Settings
from .stepper import Stepper
from .window import Window

_REPAIR_SHARE = 0.2
_WASTED_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class DescentAscent(Settings):
    """Gradient descent on the model and ascent on the multipliers, a minibatch at a time.

    Attributes:
        lr: The full step size of the model's default optimiser, AdamW.
        adversary_lr: The same for the adversaries.
        weight_decay: For the model's default optimiser.
        steps: The most steps before repairs. The run ends sooner if the objective levels off.
        rule: How the multipliers move: `AdaptivePI`, `DualAscent`, `PIControl` or `AugmentedLagrangian`.
        order: "alternating" moves the multipliers and then the model, "simultaneous" moves both from the
            same point, and "extragradient" looks one step ahead, at twice the cost.
        primal_steps: Steps of the model for each step of the multipliers.
        optimizer: An optimiser, or a function from the trained parameters to one.
        scheduler: A scheduler, or a function from the optimiser to one. It replaces the built-in cooling.
        adversary_optimizer: A function from the adversaries' parameters to their optimiser.
        check_every: Steps between passes over the validation data.
        tolerance: The relative gain under which the objective has levelled off; None to take all `steps`.
        repairs: The most extra rounds, when a limit is missed or an audit leaves much of it unused.
    """

    def start(self, statement: Statement) -> Search:
        check_reiterable(statement.data, "data")
        check_reiterable(statement.validation, "validation")
        return _Search(self, statement)


class _Search:
    def __init__(self, settings: Settings, statement: Statement) -> None:
        self._settings, self._statement = settings, statement
        self._batches = Passes([None] if statement.data is None else statement.data, statement.device)
        model = model_of(statement).train()
        output = model(next(self._batches))
        self._players = players = Players(statement, model, output)
        players.train(True)
        like = players.trained[0].new_zeros(
            0, dtype=torch.promote_types(players.trained[0].dtype, torch.float)
        )
        self._layout = layout = Layout(statement.constraints, measure_all(statement, output), like)
        check_gradients(statement, layout, output, players.trained)

        self._stepper = Stepper(settings, statement, layout, players)
        ascent = self._stepper.ascent
        self._learned = ascent.floor < ascent.cap
        self._referee = Referee(statement, layout, players, fixed=~self._learned)
        self._aim = Aim(layout, self._referee.audited)
        self._window = Window()
        steps = settings.steps
        if statement.max_steps is not None:
            steps = min(steps, math.ceil(statement.max_steps * (1 - _REPAIR_SHARE)))
        self._schedule = Schedule(steps, settings.check_every)
        self.history: list[dict[str, float]] = []
        self._checks: list[Check] = []
        self._last_good = players.snapshot()
        self._record(self._referee.check(0, ascent.values))

    @property
    def planned_steps(self) -> int:
        return self._schedule.end

    def step(self, batch: object | None) -> Ending | None:
        schedule = self._schedule
        batch = next(self._batches) if batch is None else moved(batch, self._statement.device)
        moves_multipliers = (schedule.step + 1) % self._settings.primal_steps == 0
        reading = self._stepper.step(batch, self._aim.inset, schedule.pace, moves_multipliers)
        self._window.add(reading, self._stepper.ascent.values)
        schedule.step += 1
        return self._check() if schedule.check_due else None

    def _check(self) -> Ending | None:
        schedule, layout = self._schedule, self._layout
        trained = self._window.close()
        check = self._referee.check(schedule.step, self._reported(trained.multipliers))
        if culprit := trained.not_finite(layout) or self._not_finite(check):
            self._players.restore(self._last_good)
            return Ending(Status.NOT_FINITE, f"Not finite by step {schedule.step}: {culprit}.")
        self._last_good = self._players.snapshot()
        self._stepper.after_check(check.objective)
        validated = (check.values + self._checks[-1].values) / 2
        self._aim.after_check(layout.violation(trained.values), layout.violation(validated), schedule.pace)
        if schedule.round_over and not (self._expected_miss(check, 1.0).any() and schedule.may_play_overtime):
            plain_miss = self._expected_miss(check, 0.5)
            if check.judged or not plain_miss.any() or schedule.repairs >= self._settings.repairs:
                return self._end_round(self._record(check, audit=True), trained.values)
            # No audit is needed to see this miss.
            self._aim.after_miss(plain_miss)
            schedule.repair()
        self._record(check)
        if schedule.holding and self._has_levelled_off():
            schedule.cool_down()
        return None

    def _expected_miss(self, check: Check, trust: float) -> Tensor:
        """How far past its limit each entry would be, if the audit added this share of what it last did."""
        expected = check.values + trust * self._layout.sign * self._aim.audit_gap
        return self._referee.beyond(expected) * self._learned

    def _record(self, check: Check, audit: bool = False) -> Check:
        layout, judged = self._layout, check
        row = {"step": check.step, "objective": check.objective}
        row |= layout.history_row(check.values, check.multipliers)
        if audit and not check.judged:
            judged, half_width = self._referee.judge(check)
            self._aim.after_audit(layout.violation(check.values), layout.violation(judged.values), half_width)
            audits = layout.history_row(judged.values, check.multipliers)
            row |= {f"{name}_audit": audits[name] for name in judged.estimates}
        self._referee.offer(judged)
        self._checks.append(check)
        self.history.append(row)
        return judged

    def _end_round(self, last: Check, trained: Tensor) -> Ending | None:
        schedule, layout, referee = self._schedule, self._layout, self._referee
        best = referee.best
        assert best is not None
        missed = referee.beyond(last.values) * self._learned
        # An early feasible iterate is a fallback, and no reason to give up on a better one.
        as_good = best.step > (schedule.cooling_from + schedule.end) // 2 or best.objective <= last.objective
        done = referee.rank(best)[0] == 0 and as_good and not self._wastes_a_limit(best)
        stuck = (self._stepper.ascent.values.abs() >= self._stepper.ascent.cap) & (missed > 0)
        stuck &= referee.beyond(trained) > 0
        if not done and not stuck.any() and schedule.repairs < self._settings.repairs:
            self._aim.after_miss(missed)
            schedule.repair()
            return None

        unmet = referee.beyond(best.values) > 0
        if unmet.any() and stuck.any():
            in_conflict = self._learned & (last.multipliers.abs() > 1e-3 * last.multipliers.abs().max())
            return Ending(Status.INFEASIBLE, f"In conflict: {layout.named(in_conflict)}.")
        if unmet.any():
            return Ending(
                Status.NOT_MET if schedule.levelled_off else Status.OUT_OF_STEPS,
                f"Not met: {layout.named(unmet)}.",
            )
        if not as_good:
            return Ending(
                Status.OUT_OF_STEPS, f"Only an earlier iterate, of step {best.step}, met the limits."
            )
        return Ending(Status.CONVERGED if schedule.levelled_off else Status.OUT_OF_STEPS)

    def _wastes_a_limit(self, best: Check) -> bool:
        """Whether the audit left much of a limit unused that the objective is paying for."""
        layout = self._layout
        unused = -layout.violation(best.values)
        wasted = self._referee.audited & self._learned & (unused > _WASTED_SHARE * layout.limit.abs())
        price = float((best.multipliers * unused)[wasted].sum())
        return self._schedule.repairs < 2 and price > 1e-3 * abs(best.objective)

    def _has_levelled_off(self) -> bool:
        if self._settings.tolerance is None:
            return False
        return has_levelled_off(
            [check.objective for check in self._checks],
            [self._layout.violation(check.values).masked_fill(self._layout.off, 0) for check in self._checks],
            [check.multipliers for check in self._checks],
            self._settings.tolerance,
        )

    def _reported(self, mean: Tensor) -> Tensor:
        """The window's mean is steadier than the last value, but rounding may push it out of range."""
        ascent = self._stepper.ascent
        return mean.clamp(ascent.floor, ascent.cap)

    def _not_finite(self, check: Check) -> str:
        if not math.isfinite(check.objective):
            return "the objective, on the validation data"
        names = self._layout.named(~check.values.isfinite() & ~self._layout.off)
        return f"{names} (or it has no rows), on the validation data" if names else ""

    def outcome(self) -> Outcome:
        referee = self._referee
        if referee.best is None or self._checks[-1].step < self._schedule.step:
            check = referee.check(self._schedule.step, self._stepper.ascent.values)
            if self._not_finite(check):
                self._players.restore(self._last_good)
                check = self._checks[-1]
            referee.offer(check if check.judged else referee.judge(check)[0])
        best = referee.best
        assert best is not None
        self._players.restore(referee.best_weights)
        self._players.train(False)
        results = self._layout.results(
            best.values, self._checks[-1].multipliers, referee.tolerance, referee.estimates(best)
        )
        return Outcome(self._players.variables(), best.objective, results)

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError
