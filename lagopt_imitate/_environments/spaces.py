"""Observation and action spaces. They mirror Gymnasium's, so that a stored policy loads without it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

ONLY_AGENT = "agent"
_ROUNDING = 1e-4


@dataclass(frozen=True)
class DiscreteSpace:
    count: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def width(self) -> int:
        return self.count

    def __str__(self) -> str:
        return f"one whole number from {self.start} to {self.start + self.count - 1}"

    def cast(self, values: Tensor) -> Tensor:
        return values.long()

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(self.start, self.start + self.count - 1)

    def contains(self, values: Tensor) -> Tensor:
        return values == self.clip(values.long())

    def features(self, values: Tensor) -> Tensor:
        return (values[..., None] - self.start == torch.arange(self.count, device=values.device)).float()

    def random(self, rows: int) -> Tensor:
        return self.start + torch.randint(self.count, (rows,))


@dataclass(frozen=True)
class BoxSpace:
    """`low` and `high` are flat, and empty for observations, whose stated bounds are often wrong."""

    shape: tuple[int, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        bounds = f" from {list(self.low)} to {list(self.high)}" if self.low else ""
        return f"finite numbers of shape {self.shape}{bounds}"

    def cast(self, values: Tensor) -> Tensor:
        return values.float()

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(*self._bounds(values.device)) if self.low else values

    def contains(self, values: Tensor) -> Tensor:
        return (values.float() - self.clip(values.float())).abs() <= _ROUNDING

    def features(self, values: Tensor) -> Tensor:
        return values.reshape(*values.shape[: values.dim() - len(self.shape)], self.width)

    def random(self, rows: int) -> Tensor:
        low, high = self._bounds(torch.device("cpu"))
        uniform = low + (high - low) * torch.rand(rows, *self.shape, dtype=torch.float32)
        return torch.where(uniform.isfinite(), uniform, torch.randn_like(uniform))

    def _bounds(self, device: torch.device) -> tuple[Tensor, Tensor]:
        low, high = torch.tensor([self.low, self.high], dtype=torch.float32, device=device)
        return low.reshape(self.shape), high.reshape(self.shape)


Space = DiscreteSpace | BoxSpace


class Spaces(NamedTuple):
    """Each by agent."""

    observations: dict[str, Space]
    actions: dict[str, Space]

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(self.observations)


def spaces_of(observations: Mapping[str, Any], actions: Mapping[str, Any]) -> Spaces:
    return Spaces(
        {agent: _converted(space, agent, "observation") for agent, space in observations.items()},
        {agent: _converted(actions[agent], agent, "action") for agent in observations},
    )


def _converted(space: Any, agent: str, role: str) -> Space:
    from gymnasium.spaces import Box, Discrete

    if isinstance(space, Discrete):
        return DiscreteSpace(int(space.n), int(space.start))
    if isinstance(space, Box) and role == "observation":
        return BoxSpace(tuple(space.shape))
    if isinstance(space, Box) and space.low.dtype.kind == "f":
        return BoxSpace(tuple(space.shape), *(tuple(end.ravel().tolist()) for end in (space.low, space.high)))
    raise ValueError(
        f"The {role} space of {agent!r} is {space}. Wrap the environment so that it is Discrete or a Box "
        "of floats, as gymnasium.wrappers.FlattenObservation does for observations."
    )


def checked(values: Tensor, space: Space, what: str) -> Tensor:
    """`values`, which has a row for each step or episode, in the space's type. `what` names them."""
    if tuple(values.shape[1:]) != space.shape:
        raise ValueError(f"{what} have shape {tuple(values.shape[1:])}, but each must be {space}.")
    if not (held := space.contains(values)).all():
        raise ValueError(f"{what} hold {values[~held][0].item():g}, but each must be {space}.")
    return space.cast(values)
