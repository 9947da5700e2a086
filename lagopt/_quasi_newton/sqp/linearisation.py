"""The terms and their gradients at an iterate, and the quadratic programme that models them there."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..dense import Dense
from ..point import Point
from ..tolerance import allowed_move
from .arrays import Array, Mask, array, largest
from .interior_point import interior_point
from .least_distance import least_distance
from .limits import Limits
from .quadratic_programme import PrimalDual, QuadraticProgramme

# Up to this many variables, an active-set method is quicker than an interior-point method.
_FEW_VARIABLES = 60


class Step(NamedTuple):
    """Where the quadratic programme's solution leads, and its multipliers."""

    target: Array
    multipliers: Array


class Linearisation:
    """An iterate with its derivatives.

    Attributes:
        unit: How far each variable has to move for the move to count as large.
        rows: How much each entry changes then.
        tolerance: The default tolerance as it is next to a singularity. It is never looser than the
            usual one, and takes no further evaluation.
        slack: An error in each entry that is negligible beside its tolerance.
        margin: Inequalities are tightened by that much, so that they hold with no tolerance.
    """

    def __init__(self, limits: Limits, point: Point, jacobian: Array | None = None) -> None:
        """`jacobian` is the one to expect, if the constraints seem linear."""
        self.limits = limits
        self.point = point
        self.x, self.violation = array(point.x), limits.violation(point)
        self.gradient, self.jacobian = array(point.objective_gradient), limits.jacobian(point, jacobian)
        self.excess = limits.excess(self.violation)
        self._at_lower, self._at_upper = self.x <= limits.lower, self.x >= limits.upper
        size, precision = abs(self.x), limits.precision
        self.unit = np.minimum(np.maximum(size, 1.0), limits.width)
        self._squares = self.jacobian * self.jacobian
        self.rows = self._row_norms(self.unit)
        self.finite = math.isfinite(largest(self.rows) + largest(self.gradient))
        self.free = ~(self._at_lower | self._at_upper)
        move = allowed_move(size, self.free, precision, smallest=0.0)
        self.tolerance = np.sqrt(self._squares @ (move * move)) + 2 * limits.rounding
        self.slack = (
            Dense.settings.margin_share * self.tolerance + limits.rounding + 2 * precision.eps * self.rows
        )
        self.margin = self.slack * limits.inequality

    def lagrangian_gradient(self, multipliers: Array) -> Array:
        return self.gradient + multipliers @ self.jacobian

    def held(self, slope: Array) -> tuple[Mask, Mask]:
        """The variables that `slope` pushes against their lower bound, and against their upper bound."""
        return self._at_lower & (slope >= 0), self._at_upper & (slope < 0)

    def noise(self, prices: Array) -> float:
        """How much rounding error there may be in objective + prices @ violation."""
        sizes = abs(self.point.objective) + abs(self.gradient) @ self.unit + prices @ self.rows
        return float(10 * self.limits.precision.eps * sizes + 5 * prices @ self.limits.rounding)

    def step(self, hessian: Array, multipliers: Array, *, definite: bool) -> Step | None:
        """Solve the quadratic programme, first trying the active set that the last `multipliers` show."""
        limits, x, diagonal = self.limits, self.x, hessian.diagonal()
        if definite:
            scale = diagonal**-0.5
        else:
            size = max(largest(self.gradient * self.unit), largest(diagonal * self.unit**2))
            scale = self.unit / math.sqrt(size or 1.0)
        norms = self._row_norms(scale)
        programme = QuadraticProgramme(
            gradient=self.gradient * scale,
            hessian=hessian * scale * scale[:, None],
            violation=(self.violation + self.margin) / norms,
            jacobian=self.jacobian * scale / norms[:, None],
            equality=limits.equality,
            # Two opposite inequalities disagree by both their margins.
            slack=2.5 * self.slack / norms,
            lower=(limits.lower - x) / scale,
            upper=(limits.upper - x) / scale,
            ridge=1e-13 if definite else 1e-9,
            dual_ridge=0.01 * math.sqrt(limits.precision.eps),
        )
        binding, held = limits.equality | (multipliers > 0), self.held(self.lagrangian_gradient(multipliers))
        # Multipliers may not be unique. A start from 0 gives the smallest, but a degenerate vertex of a
        # linear programme needs those that it was found with.
        kept = np.zeros(len(norms)) if definite else multipliers * norms
        found = programme.solution_from(PrimalDual(np.zeros(len(x)), kept, binding, *held))
        if found is None:
            found = next(filter(None, map(programme.solution_from, _guesses(programme, definite))), None)
        if found is None:
            return None
        # x + (bound - x) may round to just inside the bound.
        target = np.where(found.at_upper, limits.upper, x + found.step * scale)
        return Step(np.where(found.at_lower, limits.lower, target), found.multipliers / norms)

    def _row_norms(self, weights: Array) -> Array:
        """1 for a row of zeros."""
        norms: Array = np.sqrt(self._squares @ (weights * weights))
        norms += norms == 0
        return norms


def _guesses(programme: QuadraticProgramme, definite: bool) -> Iterator[PrimalDual]:
    if definite and len(programme.gradient) <= _FEW_VARIABLES:
        guess = least_distance(programme)
        if guess is None:
            return
        yield guess
    yield from interior_point(programme)
