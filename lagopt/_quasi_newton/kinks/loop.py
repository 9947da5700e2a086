"""The outer loop for terms with kinks."""

from typing import Any

import torch
from torch import Tensor

from ..._ranges import Ranges
from ..._solution import Status
from ..._solver import Ending
from ..algorithm import Algorithm, Stop
from ..best_iterate import BestIterate, Candidate
from ..dense import Dense
from ..flat_problem import FlatProblem
from ..limited_memory import LimitedMemory
from ..optimality import is_complementary
from ..outer_loop import OuterLoop
from ..tolerance import default_tolerance
from ..vectors import max_norm
from .certificate import certified_multipliers
from .envelopes import Envelopes, Evaluation
from .updates import KinkUpdates

# A dense step slows down with each bound that may change sides.
_MAX_DENSE_BOUNDED = 100
_MAX_REFINEMENTS = 2
_MAX_STALLS = 6
_MAX_STAGNANT = 6


class KinkLoop(OuterLoop):
    """The method of multipliers on the `Envelopes` of the terms. Each outer iteration updates the kinks too.

    It ends where each kink's multiplier is a subgradient a negligible distance away, the Karush-Kuhn-Tucker
    conditions hold with those subgradients, and the terms as written keep their limits.

    `written` evaluates the terms as written. Only its values reach the caller, or the `reported` iterate.
    """

    def __init__(
        self,
        written: Algorithm,
        ranges: Ranges,
        reported: BestIterate,
        optimality: float,
        x: Tensor,
        centres: dict[str, Tensor],
    ) -> None:
        """`centres` replace the first centres of the kinks that they name."""
        self._written, self._reported = written, reported
        self._envelopes = Envelopes(written.problem)
        self._kinks = KinkUpdates(written, self._envelopes)
        self._kinks.admit(x, self._envelopes.at(x))
        self._envelopes.centres |= {key: centres[key] for key in centres.keys() & self._envelopes.centres}
        algorithm = _choose_algorithm(self._envelopes.smoothed(x), written)
        self.max_steps = algorithm.settings.max_steps
        super().__init__(algorithm, ranges, BestIterate(algorithm, ranges), optimality)
        self._margins = torch.zeros_like(ranges.start)
        self._first_slope = self._slope()

    def step(self, number: int) -> tuple[Candidate, Ending | None]:
        smoothed, ending = super().step(number)
        candidate = self._as_written(smoothed, checked=ending is not None)
        if ending is not None and self._reported.pinned:
            return candidate, self._reported.ending_at_solution()
        if ending is None or ending.status in (Status.UNBOUNDED, Status.NOT_FINITE):
            return candidate, ending
        return candidate, self._reported.ending_without_solution(self._inner.scales.rows)

    def state_dict(self) -> dict[str, Any]:
        return {
            "kinks": self._kinks.state_dict(),
            "start": self._algorithm.problem.start.x,
            "margins": self._margins,
            "first_slope": self._first_slope,
            "best": self._best.state_dict(),
            "subproblems": self.subproblems.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._kinks.load_state_dict(state["kinks"])
        self._margins, self._first_slope = state["margins"], state["first_slope"]
        self._best.load_state_dict(state["best"], 0)
        self.subproblems.load_state_dict(state["subproblems"])

    def _after_subproblem(self, candidate: Candidate, tolerance: Tensor, stop: Stop) -> Ending | None:
        inner, state, stuck = self._inner, self.subproblems.state, stop is Stop.STUCK
        if stop is Stop.REVIEW and self._slope() > 0.01 * self._first_slope:
            self._begin_next(tolerance, reset_curvature=False)
            return None

        written, evaluation = self._as_written(candidate, checked=True), self._envelopes.at(candidate.x)
        weights = evaluation.weights(self._written.problem.layout, candidate.multipliers)
        residuals = self._kinks.residuals(candidate.x, evaluation, self._optimality / 10)
        gap = self._gap(written, candidate)
        exact = max(residuals.values(), default=0.0) <= 1
        hides_violation = candidate.feasible and not written.feasible
        complementary = is_complementary(inner, candidate, tolerance.maximum(written.tolerance))
        ready = exact and complementary and not hides_violation and self._kinks_explain(gap, weights)
        if ready and (optimal := self._optimal_multipliers(candidate, stuck)) is not None:
            if self._escape_saddle(optimal):
                self._first_slope = self._slope()
                return None
            if not self._reported.pinned or written.cost <= self._reported.candidate.cost:
                self._reported.pin(written._replace(multipliers=optimal))
        # A kink with a large weight is costly even within its tolerance. A few more updates remove that.
        state.refinements += self._reported.pinned
        close = gap <= self._optimality * abs(written.objective)
        if state.refinements > (0 if close else _MAX_REFINEMENTS):
            return self._reported.ending_at_solution()
        # An envelope can be negative where its kink is not, so only the terms as written count as failing.
        trial = inner.non_finite if stuck else None
        if trial is not None and self._written.problem.at(trial.x).non_finite_term() is not None:
            return self._safeguards.after_non_finite(trial, candidate)

        if not complementary and (exact or self._constraints_lag(candidate, evaluation)):
            self._update_penalty(candidate, stuck)
        else:
            state.forget_residual()
        if stuck and complementary:
            state.penalty = max(1.0, state.penalty / 10)
        grew = self._kinks.update(evaluation, weights, residuals, 0 if hides_violation and not stuck else 1)
        if stuck and exact:
            self._kinks.relax()
        self._kinks.admit(candidate.x, evaluation)
        self._update_margins(written, candidate)
        state.stalls += stuck and not grew and not state.stagnant
        if state.stalls > _MAX_STALLS:
            return Ending(Status.STALLED)
        return self._go_on_with_new_envelopes(candidate, tolerance, stuck)

    def _go_on_with_new_envelopes(self, last: Candidate, tolerance: Tensor, stuck: bool) -> Ending | None:
        inner, state = self._inner, self.subproblems.state
        point = self._algorithm.problem.at(last.x)
        self._best.candidate = self._best.judge(point, last.multipliers, tolerance, last.step)
        inner.current, inner.previous = inner.current._replace(point=point), None
        if state.stagnant >= _MAX_STAGNANT:
            return self._restoration.begin(point)
        state.multipliers = last.multipliers
        self._begin_next(tolerance, reset_curvature=stuck and state.stalls > _MAX_STALLS / 2)
        self._first_slope = self._slope()
        return None

    def _as_written(self, smoothed: Candidate, *, checked: bool) -> Candidate:
        """Judge the iterate by the terms as written, and offer it. It has a tolerance only if `checked`."""
        point = self._written.problem.at(smoothed.x)
        tolerance = default_tolerance(self._written, point) if checked else torch.zeros_like(point.values)
        candidate = self._reported.judge(point, smoothed.multipliers, tolerance, smoothed.step)
        if point.finite:
            self._reported.offer(candidate, self._inner.scales.rows)
        return candidate

    def _stationary_multipliers(self, estimates: list[Tensor], allowed: float) -> Tensor | None:
        x = self._inner.current.point.x
        return certified_multipliers(self._algorithm, self._envelopes, x, estimates, allowed)

    def _gap(self, written: Candidate, smoothed: Candidate) -> float:
        """How far the envelopes' Lagrangian is from the one as written, beyond rounding."""
        constraints = float(smoothed.multipliers @ self._hidden(written, smoothed))
        return abs(written.objective - smoothed.objective + constraints) - self._inner.noise()

    def _kinks_explain(self, gap: float, weights: dict[str, Tensor]) -> bool:
        """They do not if an envelope is of another function, as when eigvalsh gets an asymmetric matrix."""
        size = sum(float(weights[key].abs().sum()) * self._kinks.spreads.get(key, 0.0) for key in weights)
        return gap <= self._optimality * size

    def _hidden(self, written: Candidate, smoothed: Candidate) -> Tensor:
        """How much of each entry's violation the envelopes leave out."""
        return (self._written.problem.layout.sign * (written.values - smoothed.values)).nan_to_num(
            0.0, 0.0, 0.0
        )

    def _constraints_lag(self, candidate: Candidate, evaluation: Evaluation) -> bool:
        """Whether they are further off than the kinks. If not, the kinks' updates explain their residual."""
        merit = self._inner.merit
        own = max_norm((candidate.multipliers - merit.centre) / merit.penalty / self._inner.scales.rows)
        return own >= self._kinks.scaled_distance(evaluation)

    def _update_margins(self, written: Candidate, smoothed: Candidate) -> None:
        """Tighten inequalities by twice what is hidden, up to the effect of a move of `optimality`."""
        most = self._optimality / self._written.problem.precision.feasibility * written.tolerance
        self._margins = (2 * self._hidden(written, smoothed).relu()).minimum(most)

    def _begin_next(self, tolerance: Tensor, *, reset_curvature: bool) -> None:
        widened = tolerance + self._margins / self._algorithm.settings.margin_share
        self.subproblems.begin_next(widened, reset_curvature=reset_curvature)

    def _slope(self) -> float:
        current = self._inner.current
        gradient = self._algorithm.problem.projected_gradient(current.point.x, current.gradient)
        return float((gradient * self._inner.scales.unit).norm())


def _choose_algorithm(problem: FlatProblem, written: Algorithm) -> Algorithm:
    bounded = int((problem.lower.isfinite() | problem.upper.isfinite()).sum())
    if not isinstance(written, Dense) or bounded > _MAX_DENSE_BOUNDED:
        return LimitedMemory(problem)
    dense = Dense(problem)
    # BFGS may need a step for each variable to learn an envelope's curvature.
    dense.settings = dense.settings._replace(patience=max(dense.settings.patience, len(problem.lower) // 2))
    return dense
