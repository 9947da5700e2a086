"""The training batches since the last evaluation. Their values stay on the device until the next."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

_MOST_WAITING = 2**18  # entries, over all steps


class Means(NamedTuple):
    values: Tensor
    multipliers: Tensor


class Window:
    """Running sums. Small steps wait to be added together, which is cheaper than one by one."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Tensor, ...]] = []
        self._sums: list[Tensor] = []
        self._steps = 0

    def add(self, values: Tensor, seen: Tensor, multipliers: Tensor) -> None:
        self._waiting.append((values, seen, multipliers.clone()))
        if len(self._waiting) * len(multipliers) >= _MOST_WAITING:
            self._add_up()

    def close(self) -> Means:
        self._add_up()
        values, seen, multipliers = self._sums
        means = Means(values / seen, multipliers / self._steps)
        self._sums, self._steps = [], 0
        return means

    def state_dict(self) -> dict[str, Any]:
        return {"window": self._waiting, "window_sums": (self._sums, self._steps)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._waiting = state["window"]
        self._sums, self._steps = state.get("window_sums", ([], 0))  # In format 1, all steps wait.

    def _add_up(self) -> None:
        if self._waiting:
            values, seen, multipliers = map(torch.stack, zip(*self._waiting, strict=True))
            sums = [torch.where(seen, values, 0.0).sum(0), seen.sum(0), multipliers.sum(0)]
            for total, earlier in zip(sums, self._sums, strict=False):
                total.add_(earlier)
            self._sums, self._steps, self._waiting = sums, self._steps + len(self._waiting), []
