"""The inner loop: quasi-Newton steps on one subproblem, which is to minimise a merit within the bounds."""

from dataclasses import asdict, dataclass
from typing import Any

import torch

from .algorithm import Algorithm, InnerProgress, Iterate, Stop
from .checkpoint_keys import from_stored, to_stored
from .line_search import LineSearch
from .merit import Merit
from .point import Point
from .scales import Scales
from .vectors import max_norm

# A first step knows no curvature. A long one could leave the start's valley for a plateau far away.
_FIRST_RADIUS = 0.01
_RESTORATION_PATIENCE = 10


@dataclass
class _InnerState:
    """One subproblem so far. `idle` counts the steps since the value or the slope last reached a new low."""

    first_slope: float
    first_decrease: float
    least_slope: float
    least_value: float
    steps: int = 0
    idle: int = 0


class InnerLoop:
    """Call `begin` for each subproblem, and `step` until it gives a reason to stop.

    Attributes:
        previous: The point before `current`.
        non_finite: A trial point of the last step at which a term was not finite.
    """

    merit: Merit
    scales: Scales
    current: Iterate

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._problem = algorithm.problem
        self._curvature = algorithm.curvature
        self.previous: Point | None = None
        self.non_finite: Point | None = None
        self._radius = _FIRST_RADIUS  # The furthest first trial of a line search, in scaled variables.
        self._total_steps = 0

    @property
    def restoring(self) -> bool:
        """Whether the subproblem is feasibility restoration, which ignores the objective."""
        return not self.merit.weight

    def begin(self, point: Point, merit: Merit, scales: Scales, *, reset_curvature: bool) -> None:
        if not reset_curvature and not torch.equal(merit.penalty, self.merit.penalty):
            self._curvature.penalties_changed()
        self._set_subproblem(point, merit, scales)
        slope = self._slope()
        if reset_curvature:
            self.previous, self._radius = None, _FIRST_RADIUS
            self._curvature.reset(((slope or 1.0) if self.restoring else scales.objective) / scales.unit**2)
        self.proposal = self._curvature.propose(merit, self.current)
        self._state = _InnerState(slope, self.proposal.decrease, slope, self.current.value)

    def step(self) -> Stop | None:
        merit, old, noise = self.merit, self.current, self.noise()
        size = self.scales.unit.maximum(old.point.x.abs())
        search = LineSearch(self._algorithm, merit, old, noise)
        new = search.along(self.proposal.step, self._radius * size)
        self.non_finite = search.non_finite
        if new is None:
            return Stop.STUCK
        self._radius = min(10.0, max(self._radius, 10 * max_norm((new.point.x - old.point.x) / size)))
        self._total_steps += 1
        self._curvature.update(merit, old, new, self.proposal.multipliers)
        self.previous, self.current = old.point, new
        self.proposal = self._curvature.propose(merit, new)
        slope = self._slope()
        self._count_step(slope, noise)
        return self._stop_reason(slope)

    def noise(self) -> float:
        """How much rounding error there may be in the merit's value."""
        point, merit = self.current.point, self.merit
        sizes = self.scales.rows + point.values.abs().masked_fill(self._problem.layout.off, 0.0)
        constraints = float(merit.multipliers(point.violation).abs() @ sizes)
        objective = merit.weight * (abs(point.objective) + self.scales.objective)
        return 10 * self._problem.precision.eps * (objective + constraints)

    def state_dict(self) -> dict[str, Any]:
        return {
            "x": self.current.point.x,
            "last": None if self.previous is None else self.previous.x,
            "stride": self._radius,
            "steps": self._total_steps,
            "merit": self.merit._asdict(),
            "scales": self.scales._asdict(),
            "memory": dict(self._curvature.memory),
            "progress": to_stored(asdict(self._state)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_subproblem(self._problem.at(state["x"]), Merit(**state["merit"]), Scales(**state["scales"]))
        self.previous = None if state["last"] is None else self._problem.at(state["last"])
        self._radius, self._total_steps = state["stride"], state["steps"]
        self._curvature.memory = dict(state["memory"])
        self.proposal = self._curvature.propose(self.merit, self.current)
        self._state = _InnerState(**from_stored(state["progress"]))

    def _set_subproblem(self, point: Point, merit: Merit, scales: Scales) -> None:
        self.merit = merit
        self.scales = scales
        gradient = self._algorithm.gradient(point, merit.weight, merit.multipliers(point.violation))
        self.current = Iterate(point, merit.value(point), gradient)

    def _slope(self) -> float:
        gradient = self._problem.projected_gradient(self.current.point.x, self.current.gradient)
        return float((gradient * self.scales.unit).norm())

    def _count_step(self, slope: float, noise: float) -> None:
        state, value = self._state, self.current.value
        state.steps += 1
        state.idle += 1
        flatter = slope < 0.9 * state.least_slope
        if self.restoring:
            # Restoration has no test of stationarity, so a negligible slope must not count as progress.
            excess = self._problem.layout.excess(self.current.point.values)
            flatter &= slope > 1e-12 * max_norm(excess / self.scales.rows)
        if flatter or value < state.least_value - noise:
            state.idle = 0
            state.least_slope = min(slope, state.least_slope)
            state.least_value = min(value, state.least_value)

    def _stop_reason(self, slope: float) -> Stop | None:
        algorithm, state, multipliers = self._algorithm, self._state, self.proposal.multipliers
        if state.idle >= (_RESTORATION_PATIENCE if self.restoring else algorithm.settings.patience):
            return Stop.STUCK
        progress = InnerProgress(
            slope=slope,
            first_slope=state.first_slope,
            decrease=self.proposal.decrease,
            first_decrease=state.first_decrease,
            dual_gain=self.merit.dual_gain(multipliers),
            multiplier_change=float(((multipliers - self.merit.centre) * self.scales.rows).norm()),
            steps=state.steps,
            total_steps=self._total_steps,
        )
        if stop := algorithm.stop_reason(progress):
            return stop
        outgrew_scales = max_norm(algorithm.variable_scales(self.current.point.x) / self.scales.unit) > 100
        return Stop.REVIEW if outgrew_scales else None
