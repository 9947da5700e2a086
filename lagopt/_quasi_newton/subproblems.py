"""Setting up each subproblem for the inner loop: its scales, its penalties and its merit."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from .._ranges import Ranges
from .algorithm import Algorithm
from .checkpoint_keys import from_stored, to_stored
from .inner_loop import InnerLoop
from .merit import Merit
from .outer_state import OuterState
from .point import Point
from .scales import Scales, initial_scales, updated_scales
from .tolerance import default_tolerance
from .vectors import max_norm


class Subproblems:
    """Starts the `inner` loop on the subproblem that the outer `state` defines."""

    def __init__(self, algorithm: Algorithm, ranges: Ranges, start: Point, multipliers: Tensor) -> None:
        self._algorithm = algorithm
        self._problem = algorithm.problem
        self._ranges = ranges
        self.inner = InnerLoop(algorithm)
        self.state = OuterState(multipliers, start.x, self._problem.layout.excess(start.values))
        scales = initial_scales(algorithm, start)
        self._begin(start, scales, default_tolerance(algorithm, start), reset_curvature=True)

    def begin_next(self, tolerance: Tensor, *, reset_curvature: bool) -> None:
        """Minimise the augmented Lagrangian from the current point, which has this `tolerance`."""
        point, old = self.inner.current.point, self.inner.scales
        scales = updated_scales(self._algorithm, point, self.inner.previous, old)
        # Curvature learned at a very different scale would take long to unlearn.
        outdated = not 1e-4 < scales.objective / old.objective < 1e4
        if max_norm((scales.unit / old.unit).log10()) > 2:
            outdated = True
            self.state.forget_residual()
            excess = self._problem.layout.excess(point.values) * ~self._ranges.fixed
            far = max_norm(scales.unit) > 1e4 * max(1.0, max_norm(self._problem.start.x))
            if far and max_norm(excess / scales.rows) > 1e-8:
                # Larger scales weaken the penalty, and the variables could escape between two nearly
                # parallel constraints.
                self.state.raise_penalty(10)
        self._begin(point, scales, tolerance, reset_curvature=reset_curvature or outdated)

    def restart(self, point: Point) -> None:
        """Minimise the augmented Lagrangian from another point, with no curvature learned."""
        scales = updated_scales(self._algorithm, point, None, self.inner.scales)
        self._begin(point, scales, default_tolerance(self._algorithm, point), reset_curvature=True)

    def minimise_violation(self, point: Point, *, reset_curvature: bool) -> None:
        """Minimise || excess / scales.rows ||^2 / 2, and ignore the objective."""
        scales = updated_scales(self._algorithm, point, None, self.inner.scales)
        cap = torch.full_like(scales.rows, torch.inf).masked_fill(self._ranges.fixed, 0.0)
        floor = torch.where(self._problem.layout.equality, -cap, 0.0)
        margin = self._margin(scales, default_tolerance(self._algorithm, point))
        merit = Merit(0.0, torch.zeros_like(cap), floor, cap, scales.rows**-2, margin)
        self.inner.begin(point, merit, scales, reset_curvature=reset_curvature)

    def state_dict(self) -> dict[str, Any]:
        return {"tally": to_stored(asdict(self.state)), "descent": self.inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = OuterState(**from_stored(state["tally"]))
        self.inner.load_state_dict(state["descent"])

    def _begin(self, point: Point, scales: Scales, tolerance: Tensor, *, reset_curvature: bool) -> None:
        state, ranges = self.state, self._ranges
        state.subproblem_start, state.start_excess = point.x, self._problem.layout.excess(point.values)
        penalty = state.penalty * scales.objective / scales.rows / scales.rows
        margin = self._margin(scales, tolerance)
        merit = Merit(1.0, state.multipliers, ranges.floor, ranges.cap, penalty, margin)
        self.inner.begin(point, merit, scales, reset_curvature=reset_curvature)

    def _margin(self, scales: Scales, tolerance: Tensor) -> Tensor:
        """Inequalities are tightened by this much, so that they hold with no tolerance:

        margin = margin_share * tolerance + 2 eps (|limit| + scales.rows)
        """
        layout = self._problem.layout
        rounding = 2 * self._problem.precision.eps * (layout.limit.abs() + scales.rows)
        margin = self._algorithm.settings.margin_share * tolerance + rounding
        return margin.masked_fill(layout.equality | self._ranges.fixed, 0.0)
