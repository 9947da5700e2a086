"""When to lower the learning rate, when to evaluate, and when a round is over."""

import math
from dataclasses import dataclass

_WARM_UP = 30
_LAST_LR_FACTOR = 0.025
_REPAIR_LR_FACTOR = 0.25
_REPAIR_SHARE = 0.2
_EXTENSION = 150
_EVALUATE_EVERY_IN_EXTENSION = 25


@dataclass
class Schedule:
    """The full learning rate until the objective levels off or half the plan is spent, then a linear decay
    over the same number of steps.

    Each repair after that is a short round of its own, which decays from a quarter of the full rate.
    Checkpoints hold these fields by name.
    """

    end: int
    check_every: int
    cooling_from: int
    step: int = 0
    first_round: int = 0
    repairs: int = 0
    levelled_off: bool = False

    @classmethod
    def of(cls, steps: int, check_every: int, max_steps: int | None) -> "Schedule":
        if max_steps is not None:
            steps = min(steps, math.ceil(max_steps * (1 - _REPAIR_SHARE)))
        return cls(steps, check_every, cooling_from=steps // 2)

    @property
    def lr_factor(self) -> float:
        """The share of the full learning rate to use now."""
        top = _REPAIR_LR_FACTOR if self.repairs else 1.0
        left = min(1.0, max(0, self.end - self.step) / (self.end - self.cooling_from))
        return min((self.step + 1) / _WARM_UP, _LAST_LR_FACTOR + (top - _LAST_LR_FACTOR) * left)

    @property
    def at_full_rate(self) -> bool:
        return self.step <= self.cooling_from and not self.repairs

    @property
    def round_over(self) -> bool:
        return self.step >= self.end

    @property
    def evaluation_due(self) -> bool:
        if self.round_over:
            return (self.step - self.end) % _EVALUATE_EVERY_IN_EXTENSION == 0
        return self.step % self.check_every == 0

    @property
    def may_be_extended(self) -> bool:
        """A round that ends just outside a limit goes on a little, which is cheaper than a repair."""
        return self.step < self.end + _EXTENSION

    def start_decay(self) -> None:
        self.levelled_off = True
        self.cooling_from, self.end = self.step, min(self.end, 2 * self.step)

    def repair(self) -> None:
        self.first_round = self.first_round or self.end
        self.repairs += 1
        self.cooling_from = self.step
        self.end = self.step + max(2 * self.check_every, self.first_round // 6)
