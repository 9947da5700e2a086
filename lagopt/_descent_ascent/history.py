"""The evaluations so far, and the rows of `Solution.history`."""

from .._layout import Layout
from .plateau import LATEST_READ
from .validator import Evaluation

_MOST_ENTRIES, _FEWEST_SPACED = 2**22, 12


class History:
    """Has a row for every evaluation.

    Attributes:
        evaluations: Without their audits, so that they can be compared with each other. Where all would take
            much memory, these are the latest few and an evenly spaced sample of the rest.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.evaluations: list[Evaluation] = []
        self.rows: list[dict[str, float]] = []

    @property
    def last(self) -> Evaluation:
        return self.evaluations[-1]

    @property
    def objectives(self) -> list[float]:
        return [row["objective"] for row in self.rows]

    def add(self, plain: Evaluation, audited: Evaluation) -> None:
        row = {"step": plain.step, "objective": plain.objective}
        row |= self._layout.history_row(plain.values, plain.multipliers)
        if audited.estimates:
            audits = self._layout.history_row(audited.values, plain.multipliers)
            row |= {f"{name}_audit": audits[name] for name in audited.estimates}
        self.evaluations.append(plain)
        self.rows.append(row)
        self._thin()

    def _thin(self) -> None:
        most, stride = max(_FEWEST_SPACED, _MOST_ENTRIES // max(self._layout.size, 1)), 1
        while len(self.rows) > most * stride:
            stride *= 2  # So each sample is a part of the one before.
        kept = {row["step"] for row in (*self.rows[::stride], *self.rows[-LATEST_READ:])}
        self.evaluations = [each for each in self.evaluations if each.step in kept]
