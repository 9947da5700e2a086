"""What the outer loop does when the iterates run away from the limits, diverge, or meet a NaN."""

import math

from .._ranges import Ranges
from .._solution import Status
from .._solver import Ending
from .algorithm import Algorithm
from .best_iterate import BestIterate, Candidate
from .outer_state import MAX_PENALTY
from .point import Point
from .restoration import Restoration
from .subproblems import Subproblems
from .vectors import max_norm

_DIVERGED_SIZE = 1e18


class Safeguards:
    """Each remedy either starts another subproblem and returns None, or ends the run."""

    def __init__(
        self,
        algorithm: Algorithm,
        ranges: Ranges,
        subproblems: Subproblems,
        best: BestIterate,
        restoration: Restoration,
    ) -> None:
        self._algorithm = algorithm
        self._problem = algorithm.problem
        self._ranges = ranges
        self._subproblems = subproblems
        self._inner = subproblems.inner
        self._best = best
        self._restoration = restoration

    def ran_away(self, candidate: Candidate) -> bool:
        """Whether the objective falls faster outside the limits than the penalty rises. For n variables,

        max(scaled excess) > 2 max(scaled excess at the subproblem's start) + sqrt(n)
        """
        rows = self._inner.scales.rows
        excess = candidate.excess * (candidate.multipliers.abs() < self._inner.merit.cap)
        at_start = max_norm(self._subproblems.state.start_excess / rows)
        return max_norm(excess / rows) > 2 * at_start + math.sqrt(len(candidate.x))

    def retry_with_larger_penalty(self, candidate: Candidate, factor: float) -> Ending | None:
        """Go back to where this subproblem began."""
        state = self._subproblems.state
        start = self._problem.at(state.subproblem_start)
        if start.non_finite_term() is not None:
            return self._ending_before(start, candidate)
        if state.penalty >= MAX_PENALTY:
            return self._restoration.begin(start)
        state.raise_penalty(factor)
        self._subproblems.restart(start)
        return None

    def after_non_finite(self, trial: Point, candidate: Candidate) -> Ending | None:
        """Outside the limits, a larger penalty may keep the iterates away from where a term fails."""
        if candidate.feasible or self._subproblems.state.penalty >= 1e8:
            return self._ending_before(trial, candidate)
        return self.retry_with_larger_penalty(candidate, 100)

    def diverged(self, candidate: Candidate) -> bool:
        problem, x = self._problem, candidate.x
        far = _DIVERGED_SIZE * max(1.0, max_norm(problem.start.x))
        beyond = ((x > far) & problem.upper.isinf()) | ((x < -far) & problem.lower.isinf())
        lowest = min(-problem.precision.overflow, 10 * problem.start.objective)
        return bool(beyond.any()) or candidate.cost < lowest

    def after_divergence(self, candidate: Candidate) -> Ending | None:
        """The problem is unbounded only if the iterates kept to the limits, and the objective still falls."""
        algorithm, problem, point = self._algorithm, self._problem, self._inner.current.point
        best = self._best.candidate
        # This far out only a relative violation can be checked, so an earlier iterate must be feasible.
        unit = algorithm.variable_scales(candidate.x)
        allowed = 1e-6 * algorithm.row_norms(point, unit, problem.precision.probe)
        if not best.feasible or candidate.cost > best.cost or (candidate.excess > allowed).any():
            return self._restoration.begin(problem.start)
        slope = max_norm(algorithm.gradient(point, 1.0, self._ranges.weights) * candidate.x)
        if slope < 1e-6 * abs(problem.start.objective - candidate.objective):
            reason = "The objective levels off as the variables grow without end."
            return self._best.ending_without_solution(self._inner.scales.rows, reason)
        detail = f"The objective passed {candidate.objective:.3g} as the variables grew."
        return Ending(Status.UNBOUNDED, detail)

    def _ending_before(self, non_finite: Point, candidate: Candidate) -> Ending:
        if non_finite.objective == -math.inf and candidate.feasible:
            detail = f"The objective passed {candidate.objective:.3g} on its way to -inf."
            return Ending(Status.UNBOUNDED, detail)
        self._best.pin(candidate)
        label = self._problem.non_finite_label(non_finite)
        return Ending(Status.NOT_FINITE, f"{label} is not finite one step further on.")
