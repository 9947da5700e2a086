"""The checks so far, and the history that is made of them."""

from .._layout import Layout
from .aim import Aim
from .evaluator import Check
from .referee import Referee


class Log:
    def __init__(self, layout: Layout, referee: Referee, aim: Aim) -> None:
        self._layout, self._referee, self._aim = layout, referee, aim
        self.checks: list[Check] = []
        self.history: list[dict[str, float]] = []

    def record(self, check: Check, audit: bool = False) -> Check:
        """Add the present iterate, audited first if asked, and offer it as the best."""
        layout, judged = self._layout, check
        row = {"step": check.step, "objective": check.objective}
        row |= layout.history_row(check.values, check.multipliers)
        if audit and not check.judged:
            judged, half_width = self._referee.judge(check)
            self._aim.after_audit(layout.violation(check.values), layout.violation(judged.values), half_width)
            audits = layout.history_row(judged.values, check.multipliers)
            row |= {f"{name}_audit": audits[name] for name in judged.estimates}
        self._referee.offer(judged)
        self.checks.append(check)
        self.history.append(row)
        return judged
