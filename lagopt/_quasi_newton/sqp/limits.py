"""The problem's bounds and limits as arrays, and the way between arrays and its tensors."""

import numpy as np
import torch
from torch import Tensor

from ..flat_problem import FlatProblem
from ..point import Point
from ..tolerance import largest_default
from ..vectors import standard_normal
from .arrays import Array, Mask, array, largest


class Limits:
    """An entry that is switched off is neither an `equality` nor an `inequality`, and its violation is -1.

    Attributes:
        width: The distance between each variable's bounds, or 1 if it is `fixed`.
        declared: The tolerance that each entry declares, or NaN.
        largest_default: The most that it gets otherwise.
        rounding: 2 eps |limit| for each entry.
    """

    def __init__(self, problem: FlatProblem) -> None:
        self._problem, self._dtype, self._device = problem, problem.lower.dtype, problem.lower.device
        layout, self.precision = problem.layout, problem.precision
        self.lower, self.upper = array(problem.lower), array(problem.upper)
        self.fixed: Mask = self.lower == self.upper
        self.width = np.where(self.fixed, 1.0, self.upper - self.lower)
        self._on, self._sign, self._limit = array(layout.off) == 0, array(layout.sign), array(layout.limit)
        self.equality: Mask = (array(layout.equality) > 0) & self._on
        self.inequality: Mask = ~self.equality & self._on
        self.declared, self.largest_default = array(layout.tolerance), array(largest_default(layout))
        self.rounding = 2 * self.precision.eps * abs(self._limit)

    def tensor(self, vector: Array) -> Tensor:
        return torch.from_numpy(vector).to(self._device, self._dtype)

    def evaluate(self, x: Array) -> Point:
        return self._problem.at(self.tensor(x))

    def violation(self, point: Point) -> Array:
        return np.where(self._on, self._sign * (array(point.values) - self._limit), -1.0)

    def jacobian(self, point: Point, expected: Array | None) -> Array:
        """An `expected` one is taken if it agrees with one backward pass for random multipliers."""
        if expected is not None:
            mix = standard_normal(point.values, 0) * ~self._problem.layout.off
            found = array(point.backward(0.0, mix))
            if largest(array(mix) @ expected - found) <= 1000 * self.precision.eps * largest(found) < np.inf:
                return expected
        rows = np.concatenate([np.zeros((0, len(self.lower))), *map(array, point.blocks)])
        return np.where(self._on[:, None], self._sign[:, None] * rows, 0.0)

    def excess(self, violation: Array) -> Array:
        return np.where(self.equality, abs(violation), np.maximum(violation, 0.0))
