"""The augmented Lagrangian: the function that the inner loop minimises."""

from typing import NamedTuple

import torch
from torch import Tensor

from .point import Point


class Merit(NamedTuple):
    """With v the violation plus `margin`, entry by entry and in the caller's units,

        merit(x) = weight * f(x) + sum  max over floor <= m <= cap of  m v - (m - centre)^2 / (2 penalty)

    `centre` is the outer loop's estimate of the multipliers, and `weight` is 0 in feasibility restoration.
    The best m is clamp(centre + penalty * v, floor, cap), and the gradient is the Lagrangian's at that m.
    The one formula covers equalities (no floor or cap), inequalities (floor 0), fixed multipliers
    (floor = cap) and entries that are switched off (both 0).
    """

    weight: float
    centre: Tensor
    floor: Tensor
    cap: Tensor
    penalty: Tensor
    margin: Tensor

    def unclamped(self, violation: Tensor) -> Tensor:
        return torch.addcmul(self.centre, self.penalty, violation + self.margin)

    def multipliers(self, violation: Tensor) -> Tensor:
        return self.unclamped(violation).clamp(self.floor, self.cap)

    def constraint_part(self, violation: Tensor) -> float:
        best = self.multipliers(violation)
        return float(best @ (violation + self.margin)) - self.dual_gain(best)

    def dual_gain(self, multipliers: Tensor) -> float:
        """The least that the dual function gains when the centre moves to `multipliers`."""
        change = multipliers - self.centre
        return 0.5 * float(change @ (change / self.penalty))

    def value(self, point: Point) -> float:
        return self.weight * point.objective + self.constraint_part(point.violation)
