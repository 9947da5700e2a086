"""The iterate that a run would return if it ended now, and the verdict on it."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._layout import or_else
from .._ranges import Ranges
from .._solution import Status
from .._solver import Ending, Outcome
from .algorithm import Algorithm
from .point import Point
from .tolerance import default_tolerance, largest_default
from .vectors import max_norm


class Candidate(NamedTuple):
    """An iterate with all that is reported of it, so that ending needs no evaluation.

    Attributes:
        cost: The objective plus the terms that have fixed multipliers.
        excess: How far each entry is outside its limit. It is 0 within the tolerance, and where the
            multiplier is fixed.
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


class BestIterate:
    """Keeps the best `candidate` so far: the cheapest feasible one, or else the least violating."""

    def __init__(self, algorithm: Algorithm, ranges: Ranges, step: int = 0) -> None:
        self._algorithm = algorithm
        self._problem = algorithm.problem
        self._layout = algorithm.problem.layout
        self._ranges = ranges
        self._largest_default = largest_default(self._layout)
        start = self._problem.start
        finite = self._problem.starts_finite
        tolerance = default_tolerance(algorithm, start) if finite else torch.zeros_like(start.values)
        self.candidate = self.judge(start, ranges.start, tolerance, step)
        self.pinned = False

    def judge(self, point: Point, multipliers: Tensor, default: Tensor, step: int) -> Candidate:
        """`default` is the tolerance of the constraints that declare none."""
        tolerance = self._tolerance(default)
        excess = self._excess(point.values, tolerance)
        cost = point.objective + float(self._ranges.weights @ point.violation)
        return Candidate(point.x, point.objective, point.values, multipliers, tolerance, cost, excess, step)

    def offer(self, new: Candidate, rows: Tensor) -> None:
        """Keep `new` if || excess / rows || is smaller. Ties go to fewer violated entries, then to cost."""
        # NumPy is far quicker on short vectors.
        ours, theirs, sizes = (each.cpu().numpy() for each in (new.excess, self.candidate.excess, rows))
        with np.errstate(all="ignore"):
            new_norm, old_norm = (float(np.linalg.norm(each / sizes)) for each in (ours, theirs))
        if math.isclose(new_norm, old_norm, rel_tol=1e-10):
            better = (np.count_nonzero(ours), new.cost) <= (np.count_nonzero(theirs), self.candidate.cost)
        else:
            better = new_norm < old_norm
        if better and not self.pinned:
            self.candidate = new

    def pin(self, candidate: Candidate) -> None:
        """Keep this one against all later offers, which could cost less just by using up the tolerance."""
        self.candidate, self.pinned = candidate, True

    def ending_at_solution(self) -> Ending:
        """The ending when the best iterate meets the KKT conditions for the multipliers' ranges."""
        if not self.candidate.feasible:
            names = self._layout.named(self.candidate.excess > 0)
            return Ending(Status.INFEASIBLE, f"Violated with the multiplier at its cap: {names}.")
        return self._not_met() or Ending(Status.CONVERGED)

    def ending_without_solution(self, rows: Tensor, reason: str = "") -> Ending:
        """The ending when nothing is left to try."""
        best, problem = self.candidate, self._problem
        if best.feasible:
            return self._not_met() or Ending(Status.STALLED, reason)
        # At a minimum of the squared violations, just the entries in conflict are left outside their limits.
        excess = best.excess / rows
        names = self._layout.named(excess > problem.precision.acceptable * max_norm(excess))
        bounded = ((best.x <= problem.lower) | (best.x >= problem.upper)).any()
        return Ending(Status.INFEASIBLE, f"In conflict{', given the bounds' if bounded else ''}: {names}.")

    def outcome(self) -> Outcome:
        best, tolerance = self.candidate, self.candidate.tolerance
        if not best.feasible and not self._algorithm.settings.checks_every_step:
            # It may have been judged with no tolerance.
            point = self._problem.at(best.x)
            if point.non_finite_term() is None:
                tolerance = self._tolerance(default_tolerance(self._algorithm, point))
        results = self._layout.results(best.values, best.multipliers, tolerance, {})
        variables = self._problem.in_own_units(self._problem.shaped(best.x))
        return Outcome(variables, best.objective, results, best.step)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.candidate._asdict(), "pinned": self.pinned}

    def load_state_dict(self, state: dict[str, Any], steps: int) -> None:
        # Format 1 may lack the best iterate's step, which is then taken to be the latest.
        best, self.pinned = Candidate(**{"step": steps} | state["best"]), state["pinned"]
        if not torch.equal(tolerance := self._tolerance(best.tolerance), best.tolerance):  # It had no cap.
            best = best._replace(tolerance=tolerance, excess=self._excess(best.values, tolerance))
            self.pinned &= best.feasible
        self.candidate = best

    def _tolerance(self, default: Tensor) -> Tensor:
        return or_else(self._layout.tolerance, default.minimum(self._largest_default))

    def _excess(self, values: Tensor, tolerance: Tensor) -> Tensor:
        excess = self._layout.excess(values)
        return excess.masked_fill(self._ranges.fixed | (excess <= tolerance), 0.0)

    def _not_met(self) -> Ending | None:
        """`Candidate.feasible` leaves out the limits with fixed multipliers, but the status must not."""
        violated = self._layout.excess(self.candidate.values) > self.candidate.tolerance
        if violated.any():
            return Ending(
                Status.NOT_MET, f"Violated under a fixed multiplier: {self._layout.named(violated)}."
            )
        return None
