"""The outer loop: after each subproblem, update the multipliers and the penalty, or end."""

import math

import torch
from torch import Tensor

from .._ranges import Ranges
from .._solver import Ending
from .algorithm import Algorithm, Stop
from .best_iterate import BestIterate, Candidate
from .optimality import is_complementary, stationary_multipliers
from .point import Point
from .restoration import Restoration
from .saddles import lower_neighbour
from .safeguards import Safeguards
from .subproblems import Subproblems
from .tolerance import default_tolerance
from .vectors import max_norm

_MAX_REFINEMENTS = 3
_MAX_ESCAPES = 2
_MAX_STALLS = 6
_MAX_STAGNANT = 6


class OuterLoop:
    """The method of multipliers. Each outer iteration is

        x           <- argmin of the augmented Lagrangian within the bounds      (the inner loop)
        residual    <- (clamp(multipliers + penalty * violation, floor, cap) - multipliers) / penalty
        multipliers <- multipliers + penalty * residual
        penalty     <- 10 * penalty, unless the residual fell well below the last one

    It ends where the Karush-Kuhn-Tucker conditions hold: complementarity, and stationarity within
    `optimality`.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        ranges: Ranges,
        best: BestIterate,
        optimality: float,
        start: tuple[Point, Tensor] | None = None,
    ) -> None:
        """`start` is a point with its multipliers. By default, those that the caller gave."""
        self._algorithm = algorithm
        self._ranges = ranges
        self._best = best
        self._optimality = optimality
        self.subproblems = Subproblems(algorithm, ranges, *(start or (algorithm.problem.start, ranges.start)))
        self._inner = self.subproblems.inner
        self._restoration = Restoration(algorithm.problem, ranges, self.subproblems, best)
        self._safeguards = Safeguards(algorithm, ranges, self.subproblems, best, self._restoration)

    def step(self, number: int) -> tuple[Candidate, Ending | None]:
        """Take one inner step, and end the outer iteration if that step ends its subproblem."""
        inner, state, safeguards = self._inner, self.subproblems.state, self._safeguards
        stop = inner.step()
        point = inner.current.point
        checked = stop is not None or self._algorithm.settings.checks_every_step
        # The default tolerance sets the accuracy, even where a constraint declares a looser one.
        tolerance = default_tolerance(self._algorithm, point) if checked else torch.zeros_like(point.values)
        multipliers = state.multipliers if inner.restoring else inner.proposal.multipliers
        candidate = self._best.judge(point, multipliers, tolerance, number)
        self._best.offer(candidate, inner.scales.rows)

        if inner.restoring:
            return candidate, self._restoration.after_step(candidate, stop)
        if checked and not state.refinements and safeguards.ran_away(candidate):
            return candidate, safeguards.retry_with_larger_penalty(candidate, 10)
        if safeguards.diverged(candidate):
            return candidate, safeguards.after_divergence(candidate)
        return candidate, None if stop is None else self._after_subproblem(candidate, tolerance, stop)

    def _after_subproblem(self, candidate: Candidate, tolerance: Tensor, stop: Stop) -> Ending | None:
        inner, state, stuck = self._inner, self.subproblems.state, stop is Stop.STUCK
        complementary = is_complementary(inner, candidate, tolerance)
        optimal = self._optimal_multipliers(candidate, stuck) if complementary else None
        if optimal is not None and self._escape_saddle(optimal):
            return None

        if optimal is not None or state.refinements:
            if self._refine(candidate, optimal, tolerance):
                return self._best.ending_at_solution()
        elif stuck and inner.non_finite is not None:
            return self._safeguards.after_non_finite(inner.non_finite, candidate)
        elif stuck and complementary:
            # A penalty that is no longer needed only magnifies rounding.
            state.stalls, state.penalty = state.stalls + 1, max(1.0, state.penalty / 10)
            if state.stalls > _MAX_STALLS:
                return self._best.ending_without_solution(inner.scales.rows)
        elif not complementary and stop is not Stop.REVIEW:
            self._update_penalty(candidate, stuck)
            if state.stagnant >= _MAX_STAGNANT:
                return self._restoration.begin(inner.current.point)

        if complementary or stop is not Stop.REVIEW:
            state.multipliers = candidate.multipliers
        reset_curvature = stuck and (complementary or state.stagnant > 0)
        self.subproblems.begin_next(tolerance, reset_curvature=reset_curvature)
        return None

    def _update_penalty(self, candidate: Candidate, stuck: bool) -> None:
        state, merit, rows = self.subproblems.state, self._inner.merit, self._inner.scales.rows
        residual, last = (candidate.multipliers - merit.centre) / merit.penalty, state.residual
        now = max_norm(residual / rows)
        before = math.inf if last is None else max_norm(last / rows)
        reversed_direction = last is not None and float((residual / rows) @ (last / rows)) < 0
        state.residual = residual
        state.stagnant = state.stagnant + 1 if stuck or now >= 0.9 * before else 0
        if self._algorithm.needs_larger_penalty(now, before, reversed_direction) or state.stagnant >= 3:
            state.raise_penalty(10)

    def _optimal_multipliers(self, candidate: Candidate, stuck: bool) -> Tensor | None:
        """Multipliers for which the Lagrangian is stationary at the current point, if there are any."""
        ranges, estimates = self._ranges, [candidate.multipliers]
        # Where all true multipliers are 0, the estimate is only rounding error, so 0 itself is tried too.
        if candidate.feasible and ((ranges.floor <= 0) & (ranges.cap >= 0) | ranges.fixed).all():
            estimates.append(ranges.weights)
        allowed = max(self._optimality, self._algorithm.problem.precision.acceptable if stuck else 0.0)
        return self._stationary_multipliers(estimates, allowed)

    def _stationary_multipliers(self, estimates: list[Tensor], allowed: float) -> Tensor | None:
        return stationary_multipliers(self._algorithm, self._inner.current.point, estimates, allowed)

    def _escape_saddle(self, multipliers: Tensor) -> bool:
        """Restart from a lower point near this stationary one, and say whether there was one."""
        state = self.subproblems.state
        if state.refinements or state.escapes >= _MAX_ESCAPES:
            return False
        inner = self._inner
        binding = (inner.merit.floor < multipliers) & (multipliers < inner.merit.cap)
        lower = lower_neighbour(
            self._algorithm,
            inner.current.point,
            multipliers,
            binding,
            inner.scales,
            inner.noise(),
            state.escapes,
        )
        if lower is not None:
            state.escapes, state.multipliers, state.residual = state.escapes + 1, multipliers, None
            self.subproblems.restart(lower)
        return lower is not None

    def _refine(self, candidate: Candidate, optimal: Tensor | None, tolerance: Tensor) -> bool:
        """Keep the most accurate solution so far, and say whether to end.

        A solution may violate a limit within the tolerance. A few more subproblems usually remove that.
        """
        state, merit, rows = self.subproblems.state, self._inner.merit, self._inner.scales.rows
        layout, settings = self._algorithm.problem.layout, self._algorithm.settings
        binding = (merit.floor < candidate.multipliers) & (candidate.multipliers < merit.cap)
        allowed = settings.refined_equality_share * tolerance * layout.equality

        def violation(each: Candidate) -> float:
            return max_norm((layout.excess(each.values) - allowed).relu() * binding / rows)

        if optimal is not None and (
            not state.refinements or violation(candidate) < violation(self._best.candidate) / 2
        ):
            self._best.pin(candidate._replace(multipliers=optimal))
        state.refinements += 1
        state.raise_penalty(settings.refinement_penalty_growth)
        return state.refinements > _MAX_REFINEMENTS or not violation(self._best.candidate)
