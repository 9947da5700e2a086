"""The inner solve: minimising one merit within the bounds, a step at a time."""

from dataclasses import asdict, dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from .curvature import Curvature, Iterate
from .dense import DenseCurvature
from .limited import LimitedCurvature
from .line_search import LineSearch
from .merit import Merit
from .point import Point
from .scales import Scales, norm, unit_at
from .terms import Terms

# A first step knows no curvature. A long one could leave the start's valley for a plateau far away.
_FIRST_STRIDE = 0.01


class Pause(Enum):
    """Why a round ended."""

    SOLVED = auto()  # The multipliers are now further from their answer than the variables are.
    REVIEW = auto()  # Much has changed: the scales may be out of date, or the point optimal.
    STUCK = auto()


@dataclass
class _Progress:
    """One round so far. `idle` counts the steps since the value or the slope last reached a new low."""

    first_slope: float
    first_fall: float
    least_slope: float
    least_value: float
    steps: int = 0
    idle: int = 0


def projected(terms: Terms, x: Tensor, gradient: Tensor) -> Tensor:
    """The gradient without the entries that only push against a bound."""
    held = ((x <= terms.lower) & (gradient > 0)) | ((x >= terms.upper) & (gradient < 0))
    return gradient.masked_fill(held, 0.0)


class Descent:
    """Call `begin` for each round, and `step` until it gives a reason to pause.

    Attributes:
        last: The point before `here`.
        broken: A trial of the last step at which a term was not finite.
    """

    merit: Merit
    scales: Scales
    here: Iterate

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.curvature: Curvature = DenseCurvature(terms) if terms.dense else LimitedCurvature(terms)
        self.last: Point | None = None
        self.broken: Point | None = None
        self._stride = _FIRST_STRIDE
        self._steps = 0

    def begin(self, point: Point, merit: Merit, scales: Scales, *, afresh: bool) -> None:
        if not afresh and not torch.equal(merit.penalty, self.merit.penalty):
            self.curvature.penalties_changed()
        self._stand(point, merit, scales)
        slope = self._slope()
        if afresh:
            self.last, self._stride = None, _FIRST_STRIDE
            self.curvature.reset((scales.objective if merit.weight else slope or 1.0) / scales.unit**2)
        self.proposal = self.curvature.propose(merit, self.here)
        self._progress = _Progress(slope, self.proposal.fall, slope, self.here.value)

    def step(self) -> Pause | None:
        merit, here, noise = self.merit, self.here, self.noise()
        search = LineSearch(self._terms, merit, here, noise)
        size = self.scales.unit.maximum(here.point.x.abs())
        reach = self._stride * size
        found = search.along(self.proposal.step, reach, lambda at: self.curvature.corrected(merit, here, at))
        self.broken = search.broken
        if found is None:
            return Pause.STUCK
        self._stride = min(10.0, max(self._stride, 10 * norm((found.point.x - here.point.x) / size)))
        self._steps += 1
        self.curvature.learn(merit, here, found, self.proposal.multipliers)
        self.last, self.here = here.point, found
        self.proposal = self.curvature.propose(merit, found)
        return self._pause(noise)

    def state_dict(self) -> dict[str, Any]:
        return {
            "x": self.here.point.x,
            "last": None if self.last is None else self.last.x,
            "stride": self._stride,
            "steps": self._steps,
            "merit": self.merit._asdict(),
            "scales": self.scales._asdict(),
            "memory": dict(self.curvature.memory),
            "progress": asdict(self._progress),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._stand(self._terms.at(state["x"]), Merit(**state["merit"]), Scales(**state["scales"]))
        self.last = None if state["last"] is None else self._terms.at(state["last"])
        self._stride, self.curvature.memory = state["stride"], dict(state["memory"])
        self._steps = state["steps"]
        self.proposal = self.curvature.propose(self.merit, self.here)
        self._progress = _Progress(**state["progress"])

    def _stand(self, point: Point, merit: Merit, scales: Scales) -> None:
        self.merit = merit
        self.scales = scales
        self.here = Iterate(point, merit.value(point), merit.gradient(point))

    def _pause(self, noise: float) -> Pause | None:
        progress, slope, value, dense = self._progress, self._slope(), self.here.value, self._terms.dense
        progress.steps += 1
        progress.idle += 1
        flatter = slope < 0.9 * progress.least_slope
        if not self.merit.weight:
            # The search for a feasible point has no test of stationarity to end it before rounding does.
            flatter &= slope > 1e-12 * norm(
                self._terms.layout.excess(self.here.point.values) / self.scales.rows
            )
        if flatter or value < progress.least_value - noise:
            progress.idle = 0
            progress.least_slope = min(slope, progress.least_slope)
            progress.least_value = min(value, progress.least_value)

        fall, multipliers = self.proposal.fall, self.proposal.multipliers
        solved = fall < 0.01 * self.merit.dual_gain(multipliers)
        if dense:
            improved = fall < 1e-6 * progress.first_fall
        else:
            # A limited memory underestimates what is left to gain, so the slope is the safer guide.
            change = float(((multipliers - self.merit.centre) * self.scales.rows).norm())
            solved &= slope < 0.1 * min(change, progress.first_slope)
            improved = slope < 1e-3 * progress.first_slope
        if progress.idle >= (200 if self.merit.weight and not dense else 10):
            return Pause.STUCK
        if solved:
            return Pause.SOLVED
        outgrown = norm(unit_at(self._terms, self.here.point.x) / self.scales.unit) > 100
        # Early scales go out of date soonest: a round may take half the steps so far.
        overdue = progress.steps >= (50 if dense else min(1000, max(5, self._steps / 2)))
        return Pause.REVIEW if improved or outgrown or overdue else None

    def _slope(self) -> float:
        return float(
            (projected(self._terms, self.here.point.x, self.here.gradient) * self.scales.unit).norm()
        )

    def noise(self) -> float:
        """How much rounding there may be in the merit's value."""
        point, merit = self.here.point, self.merit
        sizes = self.scales.rows + point.values.abs().masked_fill(self._terms.layout.off, 0.0)
        constraints = float(merit.multipliers(point.violation).abs() @ sizes)
        objective = merit.weight * (abs(point.objective) + self.scales.objective)
        return 10 * self._terms.precision.eps * (objective + constraints)
