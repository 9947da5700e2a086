"""The training batches since the last evaluation. Their values stay on the device until the next."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._lagrangian import Reading


class Means(NamedTuple):
    values: Tensor
    multipliers: Tensor


class Window:
    def __init__(self) -> None:
        self.steps: list[tuple[Tensor, ...]] = []

    def add(self, reading: Reading, multipliers: Tensor) -> None:
        self.steps.append((reading.values, reading.seen, multipliers.clone()))

    def close(self) -> Means:
        values, seen, multipliers = map(torch.stack, zip(*self.steps, strict=True))
        self.steps = []
        return Means(torch.where(seen, values, 0.0).sum(0) / seen.sum(0), multipliers.mean(0))
