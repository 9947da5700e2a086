"""The active set of a larger quadratic programme, by Mehrotra's predictor-corrector method."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from .arrays import Array, largest
from .quadratic_programme import PrimalDual, QuadraticProgramme, saddle_solver

_ITERATIONS = 60
# The residuals and the gap fall by this factor before an active set is worth trying.
_CLOSE = 1e-8


class _Inequalities:
    """G d + offsets <= 0, where G is the inequalities' rows, -I for lower bounds and I for upper bounds."""

    def __init__(self, programme: QuadraticProgramme) -> None:
        rows = programme.jacobian[~programme.equality]
        self._rows = csr_array(rows) if np.count_nonzero(rows) < 0.02 * rows.size else rows
        self._count, self._size = rows.shape
        bounds = np.stack([programme.lower, -programme.upper])
        self._side, self._variable = np.nonzero(bounds > -np.inf)
        self._sign = 2.0 * self._side - 1
        violation = (programme.violation - programme.slack / 2)[~programme.equality]
        self.offsets = np.concatenate([violation, bounds[self._side, self._variable]])

    def times(self, step: Array) -> Array:
        return np.concatenate([self._rows @ step, self._sign * step[self._variable]])

    def transposed_times(self, vector: Array) -> Array:
        of_rows, of_bounds = np.split(vector, [self._count])
        product: Array = of_rows @ self._rows + np.bincount(
            self._variable, self._sign * of_bounds, self._size
        )
        return product

    def added_to(self, hessian: Array, weights: Array) -> Array:
        """hessian + G' diag(weights) G"""
        of_rows, of_bounds = np.split(weights, [self._count])
        scaled = self._rows * np.sqrt(of_rows)[:, None]
        product = scaled.T @ scaled
        total: Array = product if isinstance(product, np.ndarray) else product.toarray()
        total += hessian
        total[np.diag_indices(self._size)] += np.bincount(self._variable, of_bounds, self._size)
        return total

    def split(self, vector: Array) -> tuple[Array, Array]:
        """The part for the rows, and that for the bounds as a row for each side."""
        bounds = np.zeros((2, self._size))
        bounds[self._side, self._variable] = vector[self._count :]
        return vector[: self._count], bounds


def interior_point(programme: QuadraticProgramme) -> Iterator[PrimalDual]:
    """Ever better guesses, from the iterates that are close to the solution. There is none if it has none.

    With slacks s > 0 and multipliers z > 0 and y, it takes Newton steps on

        H d + g + G' z + A' y = 0,   A d + b = 0,   G d + offsets + s = 0,   s z = target

    and lowers the target to 0.
    """
    gradient, hessian, equality = programme.gradient, programme.hessian, programme.equality
    planes, levels, size = programme.jacobian[equality], programme.violation[equality], len(gradient)
    sides = _Inequalities(programme)
    if not len(sides.offsets):
        return
    d, y = np.zeros(size), np.zeros(len(levels))
    distance = max(largest(gradient), largest(levels), sides.offsets.max()) or 1.0
    first_gap = distance * (max(largest(gradient), distance * largest(hessian.diagonal())) or 1.0)
    s = np.maximum(abs(sides.offsets), distance)
    z, error = first_gap / s, 1.0

    for _ in range(_ITERATIONS):
        dual = hessian @ d + gradient + sides.transposed_times(z) + y @ planes
        on_planes, primal, gap = planes @ d + levels, sides.times(d) + sides.offsets + s, s @ z / len(s)
        solve = saddle_solver(sides.added_to(hessian, z / s), planes, 1e-12, 1e-12)
        excess = s * z
        for corrects in (False, True):
            shifted = dual + sides.transposed_times((z * primal - excess) / s)
            change = -solve(np.concatenate([shifted, on_planes]))
            ds = -primal - sides.times(change[:size])
            dz = -(excess + z * ds) / s
            length = 1 / max(1.0, -1.005 * (ds / s).min(), -1.005 * (dz / z).min())
            if not corrects:
                predicted = (s + length * ds) @ (z + length * dz) / len(s)
                excess = excess + ds * dz - gap * (predicted / gap) ** 3
        if not (largest(change) < 1e15 * distance and 1e-20 < gap / first_gap < 1e15):
            return
        # In the end an active slack shrinks by a larger factor than its multiplier, in any units.
        active = ds / s < dz / z
        d, y, s, z = d + length * change[:size], y + length * change[size:], s + length * ds, z + length * dz
        error *= 1 - length
        if max(error, s @ z / len(s) / first_gap) < _CLOSE:
            rows, (at_lower, at_upper) = sides.split(active)
            multipliers, binding = np.zeros(len(equality)), equality.copy()
            multipliers[equality], multipliers[~equality], binding[~equality] = y, sides.split(z)[0], rows
            yield PrimalDual(d, multipliers, binding, at_lower > 0, at_upper > at_lower)
