"""The settings of one constraint's Lagrange multiplier."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Multiplier:
    """Where a multiplier starts, and the range that it is learned in.

    Attributes:
        start: By default 0, but `1 / max(1, |limit|)` for an inequality under `DescentAscent`.
        floor: By default `-cap` for an equality, and 0 for an inequality.
        cap: A multiplier that stays here while its limit is broken marks the problem as infeasible.
    """

    start: float | None = None
    floor: float | None = None
    cap: float = 1e8

    def __post_init__(self) -> None:
        given = [value for value in (self.floor, self.start, self.cap) if value is not None]
        if not all(map(math.isfinite, given)) or given != sorted(given):
            raise ValueError(f"A multiplier needs finite numbers with floor <= start <= cap, not {self}.")

    @classmethod
    def fixed(cls, value: float) -> "Multiplier":
        """A multiplier that is not learned: the constraint becomes a penalty of this weight."""
        return cls(start=value, floor=value, cap=value)

    @classmethod
    def of(cls, setting: "float | Multiplier | None") -> "Multiplier":
        """What an entry of `multipliers=` means: a number is a fixed multiplier, and none a learned one."""
        return (
            cls() if setting is None else setting if isinstance(setting, Multiplier) else cls.fixed(setting)
        )

    def starting_at(self, value: float) -> "Multiplier":
        """The same range, with the start in it that is nearest to `value`."""
        floor = -self.cap if self.floor is None else self.floor
        return replace(self, start=min(max(value, floor), self.cap))

    @property
    def is_learned(self) -> bool:
        return self.floor != self.cap
