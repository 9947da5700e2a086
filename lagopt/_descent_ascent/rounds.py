"""What a check leads to: going on, cooling down, a round of repair, or the end."""

from collections.abc import Callable

from torch import Tensor

from .._layout import Layout
from .._solution import Status
from .._solver import Ending
from .aim import Aim
from .evaluator import Check
from .log import Log
from .plateau import falls_steadily, has_levelled_off
from .referee import Referee
from .rules import Ascent
from .schedule import Schedule
from .settings import Settings

_WASTED_SHARE = 0.25


class Rounds:
    """`conflict` takes the multipliers and the entries stuck at their cap, and marks those in conflict."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        referee: Referee,
        ascent: Ascent,
        schedule: Schedule,
        conflict: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self._settings, self._layout, self._referee, self._ascent = settings, layout, referee, ascent
        self._schedule, self._conflict = schedule, conflict
        self._learned = ascent.floor < ascent.cap
        self.aim = Aim(layout, referee.audited)
        self.log = Log(layout, referee, self.aim)

    def after_check(self, check: Check, trained: Tensor) -> Ending | None:
        """`trained` is the constraints' mean on the training batches since the last check."""
        schedule, layout = self._schedule, self._layout
        validated = (check.values + self.log.checks[-1].values) / 2
        self.aim.after_check(layout.violation(trained), layout.violation(validated), schedule.pace)
        if schedule.round_over and not (self._expected_miss(check, 1.0).any() and schedule.may_play_overtime):
            plain_miss = self._expected_miss(check, 0.5)
            if check.judged or not plain_miss.any() or schedule.repairs >= self._settings.repairs:
                return self._end_round(self.log.record(check, audit=True), trained)
            # No audit is needed to see this miss.
            self.aim.after_miss(plain_miss)
            schedule.repair()
        self.log.record(check)
        if schedule.holding and self._has_levelled_off():
            schedule.cool_down()
        return None

    def stopped_too_soon(self, fall_ahead: float) -> bool:
        """Whether the plateau was none. A large constant, or steps that died away, can feign one."""
        objectives = [check.objective for check in self.log.checks]
        size = max(abs(objectives[-1]), abs(objectives[0] - objectives[-1]))
        schedule = self._schedule
        at_full_pace = (schedule.first_round or schedule.end) // 2 // schedule.check_every + 1
        return fall_ahead > (self._settings.tolerance or 0) * size or falls_steadily(
            objectives[:at_full_pace]
        )

    def _expected_miss(self, check: Check, trust: float) -> Tensor:
        """How far past its limit each entry would be, if the audit added this share of what it last did."""
        expected = check.values + trust * self._layout.sign * self.aim.audit_gap
        return self._referee.beyond(expected) * self._learned

    def _end_round(self, last: Check, trained: Tensor) -> Ending | None:
        schedule, layout, referee = self._schedule, self._layout, self._referee
        best = referee.best
        assert best is not None
        missed = referee.beyond(last.values) * self._learned
        # An early feasible iterate is a fallback, and no reason to give up on a better one.
        as_good = best.step > (schedule.cooling_from + schedule.end) // 2
        as_good |= referee.compares_objectives and best.objective <= last.objective
        done = referee.rank(best)[0] == 0 and as_good and not self._wastes_a_limit(best)
        stuck = (self._ascent.values.abs() >= self._ascent.cap) & (missed > 0)
        stuck &= referee.beyond(trained) > 0
        if not done and not stuck.any() and schedule.repairs < self._settings.repairs:
            self.aim.after_miss(missed)
            schedule.repair()
            return None

        unmet = referee.beyond(best.values) > 0
        if unmet.any() and stuck.any():
            in_conflict = self._learned & self._conflict(last.multipliers, stuck)
            if in_conflict.sum() == 1:
                detail = (
                    f"The multiplier of {layout.named(in_conflict)} reached its cap. If the objective is "
                    "in far larger units, rescale it, or raise the cap with Multiplier(cap=...)."
                )
                return Ending(Status.INFEASIBLE, detail)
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
            [check.objective for check in self.log.checks],
            [
                self._layout.violation(check.values).masked_fill(self._layout.off, 0)
                for check in self.log.checks
            ],
            [check.multipliers for check in self.log.checks],
            self._settings.tolerance,
        )
