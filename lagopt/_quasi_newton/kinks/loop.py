"""The outer loop for terms with kinks."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._ranges import Ranges
from ..._solution import Status
from ..._solver import Ending
from ..algorithm import Algorithm, Stop
from ..best_iterate import BestIterate, Candidate
from ..flat_problem import FlatProblem
from ..optimality import is_complementary, stationary_multipliers
from ..outer_loop import OuterLoop
from ..tolerance import default_tolerance
from ..vectors import max_norm, standard_normal
from .envelopes import Envelopes, Kink

P = lambda n, d: float(os.environ.get(n, d))
_FIRST = P("K0", 1)
_GROWTH = P("GROW", 4)
_RATE = P("RATE", 0.25)
_SLOPE = P("SLOPE", 0.01)
_MARGIN = P("MARGIN", 1)
_RES = P("RES", 0.1)
_MAXK = P("MAXK", 1e8)
DEBUG = P("DEBUG", 0)


class KinkLoop(OuterLoop):
    def __init__(
        self,
        written: Algorithm,
        choose: Callable[[FlatProblem], Algorithm],
        ranges: Ranges,
        best: BestIterate,
        optimality: float,
        x: Tensor,
    ) -> None:
        self._written, self._reported = written, best
        self._envelopes = Envelopes(written.problem)
        self._spreads: dict[str, float] = {}
        self._residuals: dict[str, float] = {}
        self._admit(x, self._envelopes.kinks_at(x)[0])
        algorithm = choose(self._envelopes.smoothed(x))
        self._gaps = torch.zeros_like(algorithm.problem.start.values)
        super().__init__(algorithm, ranges, BestIterate(algorithm, ranges), optimality)
        self._first_slope = self._slope()

    def step(self, number: int) -> tuple[Candidate, Ending | None]:
        smoothed, ending = super().step(number)
        candidate = self._as_written(smoothed, checked=ending is not None or len(smoothed.x) < 0)
        if ending is not None and ending.status in (Status.STALLED, Status.INFEASIBLE, Status.NOT_MET) and not self._reported._pinned:
            ending = self._reported.ending_without_solution(self._inner.scales.rows)
        return candidate, ending

    def _as_written(self, smoothed: Candidate, *, checked: bool) -> Candidate:
        point = self._written.problem.at(smoothed.x)
        tolerance = default_tolerance(self._written, point) if checked else torch.zeros_like(point.values)
        candidate = self._reported.judge(point, smoothed.multipliers, tolerance, smoothed.step)
        if point.finite:
            self._reported.offer(candidate, self._inner.scales.rows)
        return candidate

    def _after_subproblem(self, candidate: Candidate, tolerance: Tensor, stop: Stop) -> Ending | None:
        inner, state, stuck = self._inner, self.subproblems.state, stop is Stop.STUCK
        if stop is Stop.REVIEW and self._slope() > _SLOPE * self._first_slope:
            self.subproblems.begin_next(tolerance + self._gaps / self._algorithm.settings.margin_share, reset_curvature=False)
            return None
        x, envelopes = candidate.x, self._envelopes
        written = self._as_written(candidate, checked=True)
        kinks, leaf, outputs = envelopes.kinks_at(x)
        self._admit(x, kinks)
        residuals = self._kink_residuals(x, kinks)
        settled = all(each <= 1 for each in residuals.values())
        complementary = is_complementary(inner, candidate, tolerance.maximum(written.tolerance))
        if DEBUG:
            print(candidate.step, stop.name, f"f {written.objective:.10g} {candidate.objective:.10g} exc {max_norm(written.excess):.1e} comp {complementary} pen {state.penalty:.0e} slope {self._slope():.1e}", [f"{r:.0e}/{envelopes.penalties[k]*self._spreads[k]:.0e}" for k, r in residuals.items()], candidate.multipliers[:3].tolist())
        if settled and complementary and (written.feasible or not candidate.feasible):
            optimal = self._certified(candidate, kinks, stuck)
            if optimal is not None:
                if self._escape_saddle(optimal):
                    self._first_slope = self._slope()
                    return None
                self._reported.pin(written._replace(multipliers=optimal))
                return self._reported.ending_at_solution()
        if stuck and inner.non_finite is not None:
            return self._safeguards.after_non_finite(inner.non_finite, candidate)

        layout = self._written.problem.layout
        gaps = (layout.sign * (written.values - candidate.values)).nan_to_num(0.0, 0.0, 0.0)
        self._gaps = (P("GM", 2) * gaps.relu()).minimum(_MARGIN * self._optimality / self._written.problem.precision.feasibility * written.tolerance)
        merit = inner.merit
        own = max_norm((candidate.multipliers - merit.centre) / merit.penalty / inner.scales.rows)
        theirs = max(max_norm(k.multiplier - envelopes.centres[key]) / envelopes.penalties[key] / self._spreads[key] for key, k in kinks.items())
        weights = self._weights(kinks, outputs, candidate.multipliers)
        for key, kink in kinks.items():
            penalty = envelopes.penalties[key]
            w = weights[key].reshape(weights[key].shape + (1,) * kink.convex.ndim)
            far = kink.convex.project(envelopes.centres[key] + 1e3 * penalty * kink.argument.detach())
            envelopes.centres[key] = torch.where(w > 0, kink.multiplier, far)
            unmet = candidate.feasible and not written.feasible
            if (residuals[key] > 1 or unmet) and residuals[key] > _RATE * self._residuals.get(key, torch.inf) and not stuck:
                envelopes.penalties[key] = min(_GROWTH * penalty, _MAXK / self._spreads[key])
        self._residuals = residuals

        if stuck:
            state.stalls += 1
            if state.stalls > 20:
                return Ending(Status.STALLED)
        if stuck and complementary:
            state.penalty = max(1.0, state.penalty / 10)
        elif not complementary and own < P('OWN', 1) * theirs and not settled:
            state.forget_residual()
        elif not complementary:
            self._update_penalty(candidate, stuck)
            if state.stagnant >= 6 and not self._reported.candidate.feasible:
                return self._restoration.begin(inner.current.point)
        state.multipliers = candidate.multipliers
        point = self._algorithm.problem.at(x)
        inner.current = inner.current._replace(point=point)
        inner.previous = None
        self._best.candidate = self._best.judge(point, candidate.multipliers, tolerance, candidate.step)
        self.subproblems.begin_next(tolerance + self._gaps / self._algorithm.settings.margin_share, reset_curvature=False)
        self._first_slope = self._slope()
        return None

    def _slope(self) -> float:
        current = self._inner.current
        gradient = self._algorithm.problem.projected_gradient(current.point.x, current.gradient)
        return float((gradient * self._inner.scales.unit).norm())

    def _admit(self, x: Tensor, kinks: dict[str, Kink]) -> None:
        envelopes = self._envelopes
        new = [key for key in kinks if key not in envelopes.centres]
        if new:
            spreads = envelopes.spreads(x, self._written.variable_scales(x))
            for key in new:
                self._spreads[key] = spreads[key] or 1.0
                envelopes.centres[key] = kinks[key].convex.project(torch.zeros_like(kinks[key].multiplier))
                envelopes.penalties[key] = _FIRST / self._spreads[key]

    def _kink_residuals(self, x: Tensor, kinks: dict[str, Kink]) -> dict[str, float]:
        envelopes, precision = self._envelopes, self._written.problem.precision
        move = _RES * self._optimality * x.abs().clamp(precision.smallest, 1.0) + 4 * precision.eps * x.abs()
        tolerances = envelopes.spreads(x, move)
        return {
            key: max_norm(kink.multiplier - envelopes.centres[key]) / envelopes.penalties[key] / (tolerances[key] or 1e-300)
            for key, kink in kinks.items()
        }

    def _weights(self, kinks: dict[str, Kink], outputs: list[Tensor], multipliers: Tensor) -> dict[str, Tensor]:
        layout = self._written.problem.layout
        lagrangian = outputs[0].sum() + layout.flatten(outputs[1:]) @ (multipliers * layout.sign)
        values = [kink.value for kink in kinks.values()]
        weights = torch.autograd.grad(lagrangian, values, retain_graph=True, materialize_grads=True)
        return dict(zip(kinks, weights, strict=True))

    def _certified(self, candidate: Candidate, kinks: dict[str, Kink], stuck: bool) -> Tensor | None:
        envelopes, algorithm, ranges = self._envelopes, self._algorithm, self._ranges
        allowed = max(self._optimality, algorithm.problem.precision.acceptable if stuck else 0.0)
        estimates = [candidate.multipliers]
        if candidate.feasible and ((ranges.floor <= 0) & (ranges.cap >= 0) | ranges.fixed).all() and not torch.equal(ranges.weights, candidate.multipliers):
            estimates.append(ranges.weights)
        kept = envelopes.centres, envelopes.penalties
        try:
            envelopes.penalties = dict.fromkeys(kinks, 0.0)
            for floor in 0.0, allowed:
                envelopes.centres = {k: v.multiplier * (v.multiplier.abs() > floor) for k, v in kinks.items()}
                linear, leaf, outputs = envelopes.kinks_at(candidate.x)
                point = algorithm.problem.at(candidate.x)
                for multipliers in estimates:
                    weights = self._weights(linear, outputs, multipliers)
                    cancelling = torch.zeros_like(candidate.x)
                    for seed in range(3):
                        seeds = [weights[k].reshape(weights[k].shape + (1,) * v.convex.ndim) * v.multiplier * standard_normal(v.multiplier, seed + 3 * i) for i, (k, v) in enumerate(linear.items())]
                        (g,) = torch.autograd.grad([v.argument for v in linear.values()], leaf, seeds, retain_graph=True, materialize_grads=True)
                        cancelling = cancelling.maximum(g.reshape(-1).abs())
                    if stationary_multipliers(algorithm, point, [multipliers], allowed, cancelling) is not None:
                        return multipliers
            return None
        finally:
            envelopes.centres, envelopes.penalties = kept
