"""The settings of all multipliers, with an entry for each entry of the constraints."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ._layout import Layout, or_else
from ._multiplier import Multiplier


class Ranges(NamedTuple):
    """Where each multiplier starts, and the range that it stays in."""

    start: Tensor
    floor: Tensor
    cap: Tensor

    @classmethod
    def of(
        cls, layout: Layout, settings: Mapping[str, Multiplier], usual_start: Tensor | float, usual_cap: float
    ) -> "Ranges":
        given = [settings.get(name) for name in layout.constraints]

        def spread(attribute: str, default: Tensor | float) -> Tensor:
            chosen = layout.spread([getattr(setting, attribute, None) for setting in given])
            return or_else(chosen, default).masked_fill(layout.off, 0.0)

        cap = spread("cap", usual_cap)
        floor = spread("floor", torch.where(layout.equality, -cap, 0.0))
        start = spread("start", usual_start)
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
