"""The outer loop for terms with kinks."""

import math
import os
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..._ranges import Ranges
from ..._solution import Status
from ..._solver import Ending
from ..algorithm import Algorithm, Stop
from ..best_iterate import BestIterate, Candidate
from ..dense import Dense
from ..limited_memory import LimitedMemory
from ..optimality import is_complementary
from ..outer_loop import OuterLoop
from ..tolerance import default_tolerance
from ..vectors import max_norm
from .certificate import certified_multipliers
from .envelopes import Envelopes, Evaluation

P = lambda n, d: float(os.environ.get(n, d))
# A dense step slows down with each bound that may change sides.
_MAX_DENSE_BOUNDED = P("DENSE", 100)
# A kink's penalty grows by this factor, unless its residual has fallen by it.
_GROWTH = 4.0
# For a kink whose argument has a spread of 1.
_MAX_PENALTY = 1e8
_MAX_STALLS = 6
_MAX_STAGNANT = 6


@dataclass
class _KinkState:
    """What is carried from one update of the kinks to the next. The dicts have an entry for each call.

    Attributes:
        margins: Inequalities are tightened by this much more, as an envelope lies below its kink.
        first_slope: The merit's, just after the update.
        spreads: How much the argument changes when the variables move by their scale.
        residuals: How far the argument was from where its multiplier is a subgradient, in tolerances.
    """

    margins: Tensor
    first_slope: float = math.inf
    spreads: dict[str, float] = field(default_factory=dict)
    residuals: dict[str, float] = field(default_factory=dict)


class KinkLoop(OuterLoop):
    """The method of multipliers on the `Envelopes` of the terms. Each outer iteration also sets

        residual <- |multiplier - centre| / penalty
        centre   <- multiplier
        penalty  <- 4 * penalty, unless the residual fell to a quarter of the last one

    for each call that has kinks. It ends where the residuals are negligible, the terms as written keep their
    limits, and the Karush-Kuhn-Tucker conditions hold with the multipliers as subgradients.

    `written` evaluates the terms as written. Only its values reach the caller, or the `reported` iterate.
    """

    def __init__(
        self, written: Algorithm, ranges: Ranges, reported: BestIterate, optimality: float, x: Tensor
    ) -> None:
        self._written, self._reported = written, reported
        self._envelopes = Envelopes(written.problem)
        self._state = _KinkState(torch.zeros_like(ranges.start))
        self._admit_new_kinks(x)
        problem = self._envelopes.smoothed(x)
        bounded = int((problem.lower.isfinite() | problem.upper.isfinite()).sum())
        small = isinstance(written, Dense) and bounded <= _MAX_DENSE_BOUNDED
        algorithm = Dense(problem) if small else LimitedMemory(problem)
        # BFGS may need a step for each variable to learn an envelope's curvature.
        algorithm.settings = algorithm.settings._replace(patience=max(algorithm.settings.patience, min(len(x), 100)))
        self.max_steps = algorithm.settings.max_steps
        super().__init__(algorithm, ranges, BestIterate(algorithm, ranges), optimality)
        self._state.first_slope = self._slope()

    def step(self, number: int) -> tuple[Candidate, Ending | None]:
        smoothed, ending = super().step(number)
        candidate = self._as_written(smoothed, with_tolerance=ending is not None)
        if ending and not self._reported.pinned and ending.status not in (Status.UNBOUNDED, Status.NOT_FINITE):
            ending = self._reported.ending_without_solution(self._inner.scales.rows)
        return candidate, ending

    def state_dict(self) -> dict[str, Any]:
        return {
            "kinks": asdict(self._state),
            "centres": dict(self._envelopes.centres),
            "penalties": dict(self._envelopes.penalties),
            "start": self._algorithm.problem.start.x,
            "best": self._best.state_dict(),
            "subproblems": self.subproblems.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = _KinkState(**state["kinks"])
        self._envelopes.centres, self._envelopes.penalties = state["centres"], state["penalties"]
        self._best.load_state_dict(state["best"], 0)
        self.subproblems.load_state_dict(state["subproblems"])

    def _as_written(self, smoothed: Candidate, *, with_tolerance: bool) -> Candidate:
        """Judge the same iterate by the terms as written, and offer it."""
        point = self._written.problem.at(smoothed.x)
        tolerance = default_tolerance(self._written, point) if with_tolerance else torch.zeros_like(point.values)
        candidate = self._reported.judge(point, smoothed.multipliers, tolerance, smoothed.step)
        if point.finite:
            self._reported.offer(candidate, self._inner.scales.rows)
        return candidate

    def _after_subproblem(self, candidate: Candidate, tolerance: Tensor, stop: Stop) -> Ending | None:
        inner, state, stuck = self._inner, self.subproblems.state, stop is Stop.STUCK
        if stop is Stop.REVIEW and self._slope() > 0.01 * self._state.first_slope:
            self._begin_next(tolerance)
            return None

        written, evaluation = self._as_written(candidate, with_tolerance=True), self._envelopes.at(candidate.x)
        residuals = self._residuals(candidate.x, evaluation)
        settled = max(residuals.values(), default=0.0) <= 1
        hidden_violation = candidate.feasible and not written.feasible
        complementary = is_complementary(inner, candidate, tolerance.maximum(written.tolerance))
        if P("DEBUG", 0):
            print(candidate.step, stop.name, f"f {written.objective:.10g} {candidate.objective:.10g} exc {max_norm(written.excess):.1e} comp {complementary} pen {state.penalty:.0e} slope {self._slope():.1e}", [f"{r:.0e}/{self._envelopes.penalties[k]*self._state.spreads[k]:.0e}" for k, r in residuals.items()], candidate.multipliers[:3].tolist(), candidate.values[:3].tolist())
        if settled and complementary and not hidden_violation and self._agree(written, candidate, evaluation):
            optimal = self._optimal_multipliers(candidate, stuck)
            if optimal is not None and self._escape_saddle(optimal):
                self._state.first_slope = self._slope()
                return None
            if optimal is not None:
                self._reported.pin(written._replace(multipliers=optimal))
                return self._reported.ending_at_solution()

        # An envelope can be negative where its kink is not, so only the terms as written count as failing.
        trial = inner.non_finite if stuck else None
        if trial is not None and self._written.problem.at(trial.x).non_finite_term() is not None:
            return self._safeguards.after_non_finite(trial, candidate)
        lagging = self._constraints_lag(candidate, evaluation)
        grew = self._update_kinks(candidate, evaluation, residuals, 0 if hidden_violation and not stuck else 1)
        self._update_margins(written, candidate)
        if complementary or not (settled or lagging):
            state.forget_residual()
        else:
            self._update_penalty(candidate, stuck)
        if stuck and complementary:
            state.penalty = max(1.0, state.penalty / 10)
        state.stalls += stuck and not grew and (complementary or not state.stagnant)
        if state.stalls > _MAX_STALLS:
            return Ending(Status.STALLED)

        self._admit_new_kinks(candidate.x, evaluation)
        point = self._algorithm.problem.at(candidate.x)
        self._best.candidate = self._best.judge(point, candidate.multipliers, tolerance, candidate.step)
        if state.stagnant >= _MAX_STAGNANT:
            return self._restoration.begin(point)
        inner.current, inner.previous = inner.current._replace(point=point), None
        state.multipliers = candidate.multipliers
        self._begin_next(tolerance, reset_curvature=stuck and state.stalls > _MAX_STALLS / 2)
        self._state.first_slope = self._slope()
        return None

    def _optimal_multipliers(self, candidate: Candidate, stuck: bool) -> Tensor | None:
        ranges, estimates = self._ranges, [candidate.multipliers]
        if candidate.feasible and ((ranges.floor <= 0) & (ranges.cap >= 0) | ranges.fixed).all():
            estimates.append(ranges.weights)
        allowed = max(self._optimality, self._algorithm.problem.precision.acceptable if stuck else 0.0)
        return certified_multipliers(self._algorithm, self._envelopes, candidate.x, estimates, allowed)

    def _begin_next(self, tolerance: Tensor, *, reset_curvature: bool = False) -> None:
        widened = tolerance + self._state.margins / self._algorithm.settings.margin_share
        self.subproblems.begin_next(widened, reset_curvature=reset_curvature)

    def _slope(self) -> float:
        current = self._inner.current
        gradient = self._algorithm.problem.projected_gradient(current.point.x, current.gradient)
        return float((gradient * self._inner.scales.unit).norm())

    def _admit_new_kinks(self, x: Tensor, evaluation: Evaluation | None = None) -> None:
        """Give a centre and a penalty to each call that has none. A term may branch, and make new calls."""
        envelopes = self._envelopes
        kinks = (evaluation or envelopes.at(x)).kinks
        if new := [key for key in kinks if key not in envelopes.centres]:
            spreads = envelopes.spreads(x, self._written.variable_scales(x))
            for key in new:
                kink, spread = kinks[key], _root_mean_square(spreads[key]) or 1.0
                envelopes.centres[key] = kink.convex.project(torch.zeros_like(kink.multiplier))
                envelopes.penalties[key], self._state.spreads[key] = 1 / spread, spread
            if not envelopes.smoothed(x).starts_finite:
                # About its own subgradient, an envelope has the kink's value.
                envelopes.centres |= {key: kinks[key].multiplier for key in new}

    def _distances(self, evaluation: Evaluation) -> dict[str, float]:
        """For each call, how far its argument is from where its multiplier is a subgradient."""
        centres, penalties = self._envelopes.centres, self._envelopes.penalties
        known = {key: kink for key, kink in evaluation.kinks.items() if key in centres}
        return {key: max_norm(kink.multiplier - centres[key]) / penalties[key] for key, kink in known.items()}

    def _residuals(self, x: Tensor, evaluation: Evaluation) -> dict[str, float]:
        """Each distance, over the argument's change when the variables move by a negligible amount."""
        precision, size = self._written.problem.precision, x.abs()
        move = self._optimality / 10 * size.clamp(precision.smallest, 1.0) + 4 * precision.eps * size
        spreads, residuals = self._envelopes.spreads(x, move), {}
        for key, distance in self._distances(evaluation).items():
            # A steep entry that is far from the kink must not loosen the test.
            at_kink = evaluation.kinks[key].multiplier != self._envelopes.centres[key]
            tolerance = _root_mean_square(spreads[key][at_kink])
            residuals[key] = distance / (tolerance or precision.eps * self._state.spreads[key])
        return residuals

    def _agree(self, written: Candidate, smoothed: Candidate, evaluation: Evaluation) -> bool:
        """Whether the envelopes give the Lagrangian as written. They may not if eigvalsh lacks symmetry."""
        problem, multipliers = self._written.problem, smoothed.multipliers
        gaps = (problem.layout.sign * (written.values - smoothed.values)).masked_fill(multipliers == 0, 0.0)
        gap = written.objective - smoothed.objective + float(multipliers @ gaps)
        weights = evaluation.weights(problem.layout, multipliers)
        size = sum(float(each.abs().sum()) * self._state.spreads.get(key, 0.0) for key, each in weights.items())
        return abs(gap) <= self._optimality * size + self._inner.noise()

    def _constraints_lag(self, candidate: Candidate, evaluation: Evaluation) -> bool:
        """Whether they are further off than the kinks. If not, the kinks' updates explain their residual."""
        merit, spreads = self._inner.merit, self._state.spreads
        own = max_norm((candidate.multipliers - merit.centre) / merit.penalty / self._inner.scales.rows)
        return all(own >= distance / spreads[key] for key, distance in self._distances(evaluation).items())

    def _update_kinks(
        self, candidate: Candidate, evaluation: Evaluation, residuals: dict[str, float], enough: float
    ) -> bool:
        """Move the centres, raise the penalties whose residual is above `enough`, and say if any rose."""
        centres, penalties, state = self._envelopes.centres, self._envelopes.penalties, self._state
        weights, before = evaluation.weights(self._written.problem.layout, candidate.multipliers), dict(penalties)
        for key, residual in residuals.items():
            kink = evaluation.kinks[key]
            # No minimum lies on a kink that has no weight, or a negative one, so its centre hurries off it.
            far = kink.convex.project(centres[key] + 1e3 * penalties[key] * kink.argument.detach())
            centres[key] = torch.where(weights[key] > 0, kink.multiplier, far)
            slow = residual > max(enough, state.residuals.get(key, math.inf) / _GROWTH)
            if slow and (weights[key] >= 0).any():
                penalties[key] = min(_GROWTH * penalties[key], _MAX_PENALTY / state.spreads[key])
        state.residuals = residuals
        return any(penalties[key] > before[key] for key in before)

    def _update_margins(self, written: Candidate, smoothed: Candidate) -> None:
        """Twice what the envelopes now hide, but no more than a relative move of `optimality` changes."""
        problem = self._written.problem
        hidden = (problem.layout.sign * (written.values - smoothed.values)).nan_to_num(0.0, 0.0, 0.0)
        most = self._optimality / problem.precision.feasibility * written.tolerance
        self._state.margins = (2 * hidden.relu()).minimum(most)


def _root_mean_square(values: Tensor) -> float:
    return float(values.norm()) / max(1, values.numel()) ** 0.5
