"""What the inner solve asks of a quasi-Newton model."""

from typing import NamedTuple, Protocol

from torch import Tensor

from .merit import Merit
from .point import Point


class Iterate(NamedTuple):
    """A point with the merit's value and gradient there."""

    point: Point
    value: float
    gradient: Tensor


class Proposal(NamedTuple):
    """A step, the multipliers expected after it, and how far the merit is expected to fall."""

    step: Tensor
    multipliers: Tensor
    fall: float


class Curvature(Protocol):
    """A model of the merit's second derivatives, learned from its first.

    Attributes:
        memory: All that it has learned.
    """

    memory: dict[str, Tensor]

    def reset(self, diagonal: Tensor) -> None:
        """Forget everything, and start from this guess at the Hessian."""

    def penalties_changed(self) -> None: ...

    def propose(self, merit: Merit, here: Iterate) -> Proposal: ...

    def corrected(self, merit: Merit, here: Iterate, trial: Point) -> Tensor | None:
        """A step that allows for how the constraints bent on the way to `trial`, if the model has one."""

    def learn(self, merit: Merit, old: Iterate, new: Iterate, expected: Tensor) -> None:
        """Take in one step, for which the proposal `expected` these multipliers."""
