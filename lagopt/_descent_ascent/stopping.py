"""What an evaluation leads to: going on, lowering the learning rate, a round of repair, or the end."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from .._lagrangian import DualUpdate
from .._layout import Layout
from .._solution import Status
from .._solver import Ending
from .history import History
from .plateau import falls_steadily, has_levelled_off
from .ranking import Ranking
from .schedule import Schedule
from .settings import Settings
from .tightening import Tightening
from .validator import Evaluation

_WASTED_SHARE = 0.25


@dataclass(frozen=True)
class Stopping:
    """Moves the schedule on, and says when the run is over.

    Attributes:
        audited: Marks the entries that have an audit.
        conflict: From the multipliers and the entries stuck at their cap to the entries in conflict.
    """

    settings: Settings
    schedule: Schedule
    lagrangian: DualUpdate
    ranking: Ranking
    tightening: Tightening
    history: History
    audited: Tensor
    conflict: Callable[[Tensor, Tensor], Tensor]

    def is_time_to_judge(self, present: Evaluation) -> bool:
        """Whether a round ends here with a verdict. One that has plainly missed is repaired with no audit."""
        if not self.schedule.round_over:
            return False
        if self._expected_miss(present, 1.0).any() and self.schedule.may_be_extended:
            return False
        plain_miss = self._expected_miss(present, 0.5)
        if present.judged or not plain_miss.any() or not self._may_repair:
            return True
        self._repair(plain_miss)
        return False

    def decay_if_level(self) -> None:
        tolerance, history = self.settings.tolerance, self.history
        if tolerance is not None and self.schedule.at_full_rate:
            steps = [row["step"] for row in history.rows]
            if has_levelled_off(steps, history.evaluations, self._layout, tolerance):
                self.schedule.start_decay()

    def after_round(self, last: Evaluation, best: Evaluation, trained: Tensor) -> Ending | None:
        """Repair, or end. `trained` is the constraints' mean on the latest training batches."""
        schedule, ranking = self.schedule, self.ranking
        missed = ranking.beyond(last.bounds) * self._learned
        # An early feasible iterate is a fallback, and no reason to give up on a better one.
        as_good = best.step > (schedule.cooling_from + schedule.end) // 2
        as_good |= ranking.compares_objectives and best.objective <= last.objective
        done = ranking.rank(best)[0] == 0 and as_good and not self._wastes_a_limit(best)
        at_cap = self.lagrangian.multipliers.abs() >= self.lagrangian.ranges.cap
        stuck = at_cap & (missed > 0) & (ranking.beyond(trained) > 0)
        if not done and not stuck.any() and self._may_repair:
            self._repair(missed)
            return None

        unmet = ranking.beyond(best.bounds) > 0
        if unmet.any() and stuck.any():
            return self._infeasible(self._learned & self.conflict(last.multipliers, stuck))
        if unmet.any():
            status = Status.NOT_MET if schedule.levelled_off else Status.OUT_OF_STEPS
            return Ending(status, f"Not met: {self._layout.named(unmet)}.")
        if not as_good:
            return Ending(
                Status.OUT_OF_STEPS, f"Only an earlier iterate, of step {best.step}, met the limits."
            )
        return Ending(Status.CONVERGED if schedule.levelled_off else Status.OUT_OF_STEPS)

    def was_still_falling(self, fall_ahead: float) -> bool:
        """A large constant in the objective, or a learning rate that died away, can look like a plateau."""
        objectives, schedule = self.history.objectives, self.schedule
        size = max(abs(objectives[-1]), abs(objectives[0] - objectives[-1]))
        at_full_rate = (schedule.first_round or schedule.end) // 2 // schedule.check_every + 1
        return fall_ahead > (self.settings.tolerance or 0) * size or falls_steadily(objectives[:at_full_rate])

    @property
    def _layout(self) -> Layout:
        return self.lagrangian.layout

    @property
    def _learned(self) -> Tensor:
        return ~self.lagrangian.ranges.fixed

    @property
    def _may_repair(self) -> bool:
        return self.schedule.repairs < self.settings.repairs

    def _repair(self, missed: Tensor) -> None:
        self.tightening.after_miss(missed)
        self.schedule.repair()

    def _expected_miss(self, present: Evaluation, share: float) -> Tensor:
        """How far past its limit each entry would be, if the audit added this share of what it last did."""
        expected = present.bounds + share * self._layout.sign * self.tightening.audit_gap
        return self.ranking.beyond(expected) * self._learned

    def _wastes_a_limit(self, best: Evaluation) -> bool:
        """Whether the audit left much of a limit unused, at a cost to the objective."""
        unused = -self._layout.violation(best.values)
        wasted = self.audited & self._learned & (unused > _WASTED_SHARE * self._layout.limit.abs())
        cost = float((best.multipliers * unused)[wasted].sum())
        return self.schedule.repairs < 2 and cost > 1e-3 * abs(best.objective)

    def _infeasible(self, in_conflict: Tensor) -> Ending:
        names = self._layout.named(in_conflict)
        if in_conflict.sum() != 1:
            return Ending(Status.INFEASIBLE, f"In conflict: {names}.")
        detail = (
            f"The multiplier of {names} reached its cap. If the objective is in far larger units, rescale "
            "it, or raise the cap with Multiplier(cap=...)."
        )
        return Ending(Status.INFEASIBLE, detail)
