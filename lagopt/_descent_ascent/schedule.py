"""When to take smaller steps, when to judge, and when a round is over."""

from dataclasses import dataclass

_WARM_UP = 30
_LAST_PACE = 0.025
_REPAIR_PACE = 0.25
_OVERTIME = 150
_OVERTIME_CHECK = 25


@dataclass
class Schedule:
    """Full steps until the objective levels off or half the plan is spent, then as many ever smaller ones.

    Each repair after that is a short round of its own, from a quarter of the full step size down again.
    """

    end: int
    check_every: int
    step: int = 0
    cooling_from: int = -1
    first_round: int = 0
    repairs: int = 0
    levelled_off: bool = False

    def __post_init__(self) -> None:
        if self.cooling_from < 0:
            self.cooling_from = self.end // 2

    @property
    def pace(self) -> float:
        """The share of the full step size to take now."""
        top = _REPAIR_PACE if self.repairs else 1.0
        left = min(1.0, max(0, self.end - self.step) / (self.end - self.cooling_from))
        return min((self.step + 1) / _WARM_UP, _LAST_PACE + (top - _LAST_PACE) * left)

    @property
    def holding(self) -> bool:
        return self.step <= self.cooling_from and not self.repairs

    @property
    def round_over(self) -> bool:
        return self.step >= self.end

    @property
    def check_due(self) -> bool:
        if self.round_over:
            return (self.step - self.end) % _OVERTIME_CHECK == 0
        return self.step % self.check_every == 0

    @property
    def may_play_overtime(self) -> bool:
        """A round that ends just outside a limit goes on a little, which is cheaper than a repair."""
        return self.step < self.end + _OVERTIME

    def cool_down(self) -> None:
        self.levelled_off = True
        self.cooling_from, self.end = self.step, min(self.end, 2 * self.step)

    def repair(self) -> None:
        self.first_round = self.first_round or self.end
        self.repairs += 1
        self.cooling_from = self.step
        self.end = self.step + max(2 * self.check_every, self.first_round // 6)
