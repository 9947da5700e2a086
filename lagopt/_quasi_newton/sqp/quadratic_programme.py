"""A convex quadratic programme, and its exact solution from a guess at the active set."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from .arrays import Array, Mask, largest

_REFINEMENTS = 2


class PrimalDual(NamedTuple):
    """A solution or a guess at one. Its active set is the `binding` entries and the variables on bounds."""

    step: Array
    multipliers: Array
    binding: Mask
    at_lower: Mask
    at_upper: Mask


class QuadraticProgramme(NamedTuple):
    """minimise    gradient @ d + d @ hessian @ d / 2
    subject to  violation + jacobian @ d <= 0, or = 0 for an `equality`,   lower <= d <= upper

    The solvers expect the Hessian's entries and the Jacobian's rows to be scaled to about 1. An entry may
    be off by its `slack`. A curvature below `ridge` counts as none. Dependent rows that disagree by a
    slack shift their multipliers by slack / `dual_ridge`, so that has to be well above it.
    """

    gradient: Array
    hessian: Array
    violation: Array
    jacobian: Array
    equality: Mask
    slack: Array
    lower: Array
    upper: Array
    ridge: float
    dual_ridge: float

    def solution_from(self, guess: PrimalDual) -> PrimalDual | None:
        """The primal-dual active-set method: solve with the active set as equalities, and correct the set.

        It is quick from a good guess, but may cycle, so it gives up once the corrections stop shrinking.
        """
        step, multipliers, binding, at_lower, at_upper = guess
        fewest, fixed = np.inf, self.lower == self.upper
        while True:
            free = ~(at_lower | at_upper)
            step = np.where(at_lower, self.lower, np.where(at_upper, self.upper, step))
            step, multipliers = self._on_active_set(step, multipliers * binding, binding, free)
            slope, violation = self._slope(step, multipliers), self.violation + self.jacobian @ step
            primal = 1e-13 * largest(step)
            dual = 1e-13 * largest(self.gradient) + primal
            solvable = not np.count_nonzero(binding & (abs(violation) > 1e6 * primal + self.slack))
            if not (solvable and largest(slope[free]) <= 1e6 * dual):
                return None

            entries = np.where(
                binding, (multipliers < -dual) & ~self.equality, violation > primal + self.slack
            )
            lower = np.where(at_lower, (slope < -dual) & ~fixed, step < self.lower - primal)
            upper = np.where(at_upper, (slope > dual) & ~fixed, step > self.upper + primal)
            wrong = int(np.count_nonzero(entries) + np.count_nonzero(lower | upper))
            if not wrong:
                multipliers = np.where(self.equality, multipliers, np.maximum(multipliers, 0.0))
                return PrimalDual(step, multipliers, binding, at_lower, at_upper)
            if wrong >= fewest:
                return None
            fewest, binding, at_lower, at_upper = wrong, binding ^ entries, at_lower ^ lower, at_upper ^ upper

    def _slope(self, step: Array, multipliers: Array) -> Array:
        return self.gradient + self.hessian @ step + multipliers @ self.jacobian

    def _on_active_set(
        self, step: Array, multipliers: Array, binding: Mask, free: Mask
    ) -> tuple[Array, Array]:
        """Corrects both arrays in place. Where the solution is not unique, it stays near them."""
        rows, violation, size = self.jacobian[binding], self.violation[binding], np.count_nonzero(free)
        solve = saddle_solver(self.hessian[free][:, free], rows[:, free], self.ridge, self.dual_ridge)
        for _ in range(_REFINEMENTS):
            change = solve(np.concatenate([self._slope(step, multipliers)[free], violation + rows @ step]))
            step[free] -= change[:size]
            multipliers[binding] -= change[size:]
        return step, multipliers


def saddle_solver(hessian: Array, rows: Array, ridge: float, dual_ridge: float) -> Callable[[Array], Array]:
    """Solves systems with [[hessian + ridge I, rows'], [rows, -dual_ridge I]], even for dependent rows."""
    size, total = len(hessian), len(hessian) + len(rows)
    if not total:
        return lambda right: right
    matrix = np.zeros((total, total))
    matrix[:size, :size], matrix[size:, :size], matrix[:size, size:] = hessian, rows, rows.T
    diagonal = matrix.reshape(-1)[:: total + 1]
    diagonal[:size] += ridge
    diagonal[size:] = -dual_ridge
    if total > 200 and np.count_nonzero(matrix) < 10 * total:
        with suppress(RuntimeError):  # Rounding has made it singular, which LAPACK shows by infinities.
            return splu(csc_array(matrix)).solve  # type: ignore[no-any-return]
    # The matrix is symmetric, and its transpose is in LAPACK's order.
    factors, pivots, _ = dgetrf(matrix.T, overwrite_a=True)
    return lambda right: dgetrs(factors, pivots, right)[0]
