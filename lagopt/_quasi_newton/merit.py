"""The augmented Lagrangian: the function that each round minimises."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._layout import Layout
from .._multiplier import Multiplier
from .point import Point


class Merit(NamedTuple):
    """With v the violation plus `margin`, entry by entry and in the caller's units,

        merit(x) = weight * f(x) + sum  max over floor <= m <= cap of  m v - (m - centre)^2 / (2 penalty)

    The best m is clamp(centre + penalty * v, floor, cap), and the gradient is the Lagrangian's at that m.
    The range makes one formula of equalities (no range), inequalities (floor 0), fixed weights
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

    def gradient(self, point: Point) -> Tensor:
        return point.gradient(self.weight, self.multipliers(point.violation))


class Ranges(NamedTuple):
    """Where each multiplier starts, and the range that it stays in."""

    start: Tensor
    floor: Tensor
    cap: Tensor

    @classmethod
    def of(cls, layout: Layout, settings: Mapping[str, Multiplier]) -> "Ranges":
        given = [settings.get(name) for name in layout.constraints]

        def spread(attribute: str, default: Tensor | float) -> Tensor:
            chosen = [getattr(setting, attribute, None) for setting in given]
            flat = layout.spread([torch.nan if each is None else each for each in chosen])
            return torch.where(flat.isnan(), default, flat).masked_fill(layout.off, 0.0)

        # Any default but 0 and infinity would depend on the units of the terms.
        cap = spread("cap", torch.inf)
        floor = spread("floor", torch.where(layout.equality, -cap, 0.0))
        start = spread("start", 0.0)
        if names := layout.named(~layout.equality & ((floor < 0) | (start < 0) | (cap < 0))):
            raise ValueError(f"The multiplier of an inequality cannot be negative, as set for {names}.")
        return cls(start.clamp(floor, cap), floor, cap)

    @property
    def fixed(self) -> Tensor:
        """The entries that are penalties, or off, and so need not be met."""
        return self.floor == self.cap

    @property
    def weights(self) -> Tensor:
        """The fixed multipliers, and 0 for the learned ones."""
        return self.cap.masked_fill(~self.fixed, 0.0)
