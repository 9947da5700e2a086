"""The evaluations so far, and the rows of `Solution.history`."""

from .._layout import Layout
from .validator import Evaluation


class History:
    """`evaluations` are without their audits, so that they can be compared with each other."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.evaluations: list[Evaluation] = []
        self.rows: list[dict[str, float]] = []

    @property
    def last(self) -> Evaluation:
        return self.evaluations[-1]

    def add(self, plain: Evaluation, audited: Evaluation) -> None:
        row = {"step": plain.step, "objective": plain.objective}
        row |= self._layout.history_row(plain.values, plain.multipliers)
        if audited.estimates:
            audits = self._layout.history_row(audited.values, plain.multipliers)
            row |= {f"{name}_audit": audits[name] for name in audited.estimates}
        self.evaluations.append(plain)
        self.rows.append(row)
