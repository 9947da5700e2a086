"""The training batches since the last check. They stay on the device until the check asks for them."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._layout import Layout
from .readings import Reading


class Summary(NamedTuple):
    """Means over the window; and, a row a step, which of the objective and the entries were not finite."""

    values: Tensor
    multipliers: Tensor
    broken: Tensor

    def not_finite(self, layout: Layout) -> str:
        """The terms that failed first. After them, NaN spreads to everything."""
        steps = self.broken.any(1).nonzero()
        if not len(steps):
            return ""
        first = self.broken[int(steps[0])]
        return ", ".join(filter(None, ["the objective" if first[0] else "", layout.named(first[1:])]))


class Window:
    def __init__(self) -> None:
        self.steps: list[tuple[Tensor, ...]] = []

    def add(self, reading: Reading, multipliers: Tensor) -> None:
        objective, surrogates = reading.objective.detach(), reading.surrogates.detach()
        self.steps.append((objective, reading.values, surrogates, reading.seen, multipliers.clone()))

    def close(self) -> Summary:
        objectives, values, surrogates, seen, multipliers = map(torch.stack, zip(*self.steps, strict=True))
        self.steps = []
        broken = torch.cat([~objectives.isfinite()[:, None], seen & ~(values + surrogates).isfinite()], dim=1)
        return Summary(torch.where(seen, values, 0.0).sum(0) / seen.sum(0), multipliers.mean(0), broken)
