"""The best iterate so far, and the history."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._layout import or_else
from .._ranges import Ranges
from .._solution import Status
from .._solver import Ending, Outcome
from .point import Point
from .scales import norm, tolerance_at
from .terms import Terms


class Kept(NamedTuple):
    """An iterate with all that is reported of it, so that ending needs no evaluation.

    `cost` is the objective with the fixed penalties, and `excess` leaves those and what is met out.
    """

    x: Tensor
    objective: float
    values: Tensor
    multipliers: Tensor
    tolerance: Tensor
    cost: float
    excess: Tensor
    step: int

    @property
    def feasible(self) -> bool:
        return not self.excess.any()


class Record:
    """Holds what a search would return if it ended now, and says what that amounts to."""

    def __init__(self, terms: Terms, ranges: Ranges) -> None:
        self._terms = terms
        self._ranges = ranges
        self._declared = terms.layout.tolerance
        self.step = 0
        start = terms.start
        tolerance = (
            tolerance_at(terms, start) if start.broken_term() is None else torch.zeros_like(start.values)
        )
        self.best = self.judged(start, ranges.start, tolerance)
        self._pinned = False
        self.history: list[dict[str, float]] = []
        self.log(0, self.best)

    def judged(self, point: Point, multipliers: Tensor, default: Tensor) -> Kept:
        fixed = self._ranges.fixed
        tolerance = or_else(self._declared, default)
        excess = self._terms.layout.excess(point.values)
        excess = excess.masked_fill(fixed | (excess <= tolerance), 0.0)
        cost = point.objective + float(self._ranges.weights @ point.violation)
        return Kept(point.x, point.objective, point.values, multipliers, tolerance, cost, excess, self.step)

    def offer(self, new: Kept, rows: Tensor) -> None:
        """Keep `new` if it violates less in units of `rows`; on a tie, by entries broken and then cost."""
        old = self.best
        ours, theirs = (float((each.excess / rows).norm()) for each in (new, old))
        if math.isclose(ours, theirs, rel_tol=1e-10):
            better = (int(new.excess.count_nonzero()), new.cost) <= (
                int(old.excess.count_nonzero()),
                old.cost,
            )
        else:
            better = ours < theirs
        if better and not self._pinned:
            self.best = new

    def pin(self, kept: Kept) -> None:
        """Return this iterate, though another may have used the tolerance to cost a little less."""
        self.best, self._pinned = kept, True

    def at_solution(self) -> Ending:
        """The ending when the best iterate meets the KKT conditions for the multipliers' ranges."""
        if not self.best.feasible:
            names = self._terms.layout.named(self.best.excess > 0)
            return Ending(Status.INFEASIBLE, f"Broken with the multiplier at its cap: {names}.")
        return self._unless_penalised(Ending(Status.CONVERGED))

    def given_up(self, rows: Tensor, reason: str = "") -> Ending:
        """The ending when nothing is left to try."""
        if self.best.feasible:
            return self._unless_penalised(Ending(Status.STALLED, reason))
        # At a minimum of the squared violations, just the entries in conflict are left outside their limits.
        terms, excess = self._terms, self.best.excess / rows
        names = terms.layout.named(excess > terms.precision.acceptable * norm(excess))
        bounded = ((self.best.x <= terms.lower) | (self.best.x >= terms.upper)).any()
        return Ending(Status.INFEASIBLE, f"In conflict{', given the bounds' if bounded else ''}: {names}.")

    def log(self, step: int, kept: Kept) -> None:
        row = self._terms.layout.history_row(kept.values, kept.multipliers)
        self.history.append({"step": step, "objective": kept.objective, **row})

    def outcome(self) -> Outcome:
        best = self.best
        if not best.feasible and not self._terms.dense:
            # Within a round, a large problem's iterates are kept with no tolerance.
            point = self._terms.at(best.x)
            if point.broken_term() is None:
                best = best._replace(tolerance=or_else(self._declared, tolerance_at(self._terms, point)))
        results = self._terms.layout.results(best.values, best.multipliers, best.tolerance, {})
        return Outcome(self._terms.shaped(best.x), best.objective, results, best.step)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best._asdict(), "pinned": self._pinned, "history": list(self.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Format 1 may lack the best iterate's step, which is then taken to be the latest.
        self.best, self._pinned = Kept(**{"step": self.step} | state["best"]), state["pinned"]
        self.history = list(state["history"])

    def _unless_penalised(self, ending: Ending) -> Ending:
        layout = self._terms.layout
        broken = layout.excess(self.best.values) > self.best.tolerance
        if broken.any():
            return Ending(Status.NOT_MET, f"Broken under a fixed multiplier: {layout.named(broken)}.")
        return ending
