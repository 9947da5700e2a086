"""Feasibility restoration: when the multipliers stop reducing the violation, minimise it alone."""

from torch import Tensor

from .._ranges import Ranges
from .._solution import Status
from .._solver import Ending
from .algorithm import Stop
from .best_iterate import BestIterate, Candidate
from .flat_problem import FlatProblem
from .outer_state import FIRST_PENALTY
from .point import Point
from .subproblems import Subproblems
from .vectors import standard_normal

_MAX_RESTORATIONS = 3
_MAX_PERTURBATIONS = 3


class Restoration:
    """Goes back to the objective from a feasible point, or ends the run at a minimum of the violation."""

    def __init__(
        self, problem: FlatProblem, ranges: Ranges, subproblems: Subproblems, best: BestIterate
    ) -> None:
        self._problem = problem
        self._ranges = ranges
        self._subproblems = subproblems
        self._inner = subproblems.inner
        self._best = best

    def begin(self, point: Point) -> Ending | None:
        state = self._subproblems.state
        state.restorations += 1
        if state.restorations > _MAX_RESTORATIONS:
            return self._best.ending_without_solution(self._inner.scales.rows)
        self._subproblems.minimise_violation(point, reset_curvature=True)
        return None

    def after_step(self, candidate: Candidate, stop: Stop | None) -> Ending | None:
        problem, inner, state = self._problem, self._inner, self._subproblems.state
        if not candidate.feasible and stop is not Stop.STUCK:
            if stop is Stop.REVIEW:
                self._subproblems.minimise_violation(inner.current.point, reset_curvature=False)
            return None
        if inner.non_finite is not None and (again := problem.at(candidate.x)).non_finite_term() is not None:
            label = problem.non_finite_label(again)
            return Ending(Status.NOT_FINITE, f"{label} is not finite at a point where it was finite before.")
        if not self._best.candidate.feasible:
            return self._retry_nearby(candidate.x)
        state.multipliers, state.penalty = self._ranges.start, FIRST_PENALTY * 100**state.restorations
        state.forget_residual()
        feasible = inner.current.point if candidate.feasible else problem.at(self._best.candidate.x)
        self._subproblems.restart(feasible)
        return None

    def _retry_nearby(self, stuck_at: Tensor) -> Ending | None:
        """The violation's gradient also vanishes at its maxima and saddles, such as 0 for x * x == 1."""
        problem, state = self._problem, self._subproblems.state
        while state.perturbations < _MAX_PERTURBATIONS:
            state.perturbations += 1
            # The last try is from the start, in case the objective has led far from any feasible point.
            x = stuck_at if state.perturbations < _MAX_PERTURBATIONS else problem.start.x
            distance = 0.1 ** (1 + state.perturbations % 2) * x.abs().clamp(min=1.0)
            point = problem.at(x + problem.inwards(x, distance * standard_normal(x, state.perturbations)))
            if point.non_finite_term() is None:
                self._subproblems.minimise_violation(point, reset_curvature=True)
                return None
        return self._best.ending_without_solution(self._inner.scales.rows)
