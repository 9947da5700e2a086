"""Setting up each round: its scales, its penalties and its merit."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from .._ranges import Ranges
from .descent import Descent
from .merit import Merit
from .point import Point
from .scales import Scales, measured_scales, norm, tolerance_at
from .terms import Terms

STIFFEST = 1e12


@dataclass
class Tally:
    """What the rounds so far have led to.

    Attributes:
        multipliers: The latest estimate.
        anchor: Where this round began.
        anchor_excess: How far each entry was outside its limit there.
        stiffness: The penalty, in units where each term changes by 1 when the variables do.
        residual: How far each entry was from complementarity after the last solved round.
        stagnant: Rounds in a row that did not lower it.
        stalls: Rounds that got stuck within the limits, short of a stationary point.
        polishes: Rounds since a solution was first found.
        escapes: Stationary points that were left because they are no minimum.
        repairs: Searches for a feasible point alone.
        nudges: Fresh starts for those.
    """

    multipliers: Tensor
    anchor: Tensor
    anchor_excess: Tensor
    stiffness: float = 10.0
    residual: Tensor | None = None
    stagnant: int = 0
    stalls: int = 0
    polishes: int = 0
    escapes: int = 0
    repairs: int = 0
    nudges: int = 0


class Course:
    """Starts the descent on one merit after another."""

    def __init__(self, terms: Terms, ranges: Ranges) -> None:
        self.terms = terms
        self.ranges = ranges
        self.descent = Descent(terms)
        start = terms.start
        self.tally = Tally(ranges.start, start.x, terms.layout.excess(start.values))
        self._optimise(start, measured_scales(terms, start, None, None), tolerance_at(terms, start), True)

    @property
    def repairing(self) -> bool:
        return not self.descent.merit.weight

    def carry_on(self, tolerance: Tensor, *, afresh: bool) -> None:
        """Minimise the augmented Lagrangian from where the descent is, and has this `tolerance`."""
        descent, point = self.descent, self.descent.here.point
        scales = measured_scales(self.terms, point, descent.last, descent.scales)
        # Curvature learned at quite another scale would take long to unlearn.
        outdated = not 1e-4 < scales.objective / descent.scales.objective < 1e4
        if norm((scales.unit / descent.scales.unit).log10()) > 2:
            outdated, self.tally.residual, self.tally.stagnant = True, None, 0
            outside = norm(self.terms.layout.excess(point.values) * ~self.ranges.fixed / scales.rows) > 1e-8
            if outside and norm(scales.unit) > 1e4 * max(1.0, norm(self.terms.start.x)):
                # A penalty that weakened as the variables grew would let them escape along a thin wedge.
                self.tally.stiffness = min(STIFFEST, 10 * self.tally.stiffness)
        self._optimise(point, scales, tolerance, afresh or outdated)

    def restart(self, point: Point) -> None:
        """Minimise the augmented Lagrangian from another point, with nothing learned."""
        scales = measured_scales(self.terms, point, None, self.descent.scales)
        self._optimise(point, scales, tolerance_at(self.terms, point), True)

    def repair(self, point: Point, *, afresh: bool) -> None:
        """Minimise the sum of the squared, scaled violations, and ignore the objective."""
        scales = measured_scales(self.terms, point, None, self.descent.scales)
        cap = torch.full_like(scales.rows, torch.inf).masked_fill(self.ranges.fixed, 0.0)
        floor = torch.where(self.terms.layout.equality, -cap, 0.0)
        margin = self._margin(scales, tolerance_at(self.terms, point))
        merit = Merit(0.0, torch.zeros_like(cap), floor, cap, scales.rows**-2, margin)
        self.descent.begin(point, merit, scales, afresh=afresh)

    def state_dict(self) -> dict[str, Any]:
        return {"tally": asdict(self.tally), "descent": self.descent.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tally = Tally(**state["tally"])
        self.descent.load_state_dict(state["descent"])

    def _optimise(self, point: Point, scales: Scales, tolerance: Tensor, afresh: bool) -> None:
        tally, ranges = self.tally, self.ranges
        tally.anchor, tally.anchor_excess = point.x, self.terms.layout.excess(point.values)
        penalty = tally.stiffness * scales.objective / scales.rows / scales.rows
        margin = self._margin(scales, tolerance)
        merit = Merit(1.0, tally.multipliers, ranges.floor, ranges.cap, penalty, margin)
        self.descent.begin(point, merit, scales, afresh=afresh)

    def _margin(self, scales: Scales, tolerance: Tensor) -> Tensor:
        """Inequalities are aimed this far inside their limits, so that they hold with no tolerance."""
        layout = self.terms.layout
        rounding = 2 * self.terms.precision.eps * (layout.limit.abs() + scales.rows)
        share = 0.001 if self.terms.dense else 0.25
        return (share * tolerance + rounding).masked_fill(layout.equality | self.ranges.fixed, 0.0)
