"""Discs that are pushed about a plane."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor
from torch.nn import functional

from .._environments import Step

MOVES = torch.tensor([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], dtype=torch.float64)
_STEPS = 25
_TICK, _KEPT_SPEED = 0.1, 0.75
_STIFFNESS, _SOFTNESS = 100.0, 1e-3


class Disc(NamedTuple):
    radius: float = 0.05
    solid: bool = False
    push: float = 0.0
    top_speed: float = math.inf
    start_within: float = 1.0


class World(ABC):
    """`_position` lists the agents and then the landmarks. Contacts are stiff, so the state is in float64."""

    _AGENTS: ClassVar[dict[str, Disc]]
    _LANDMARKS: ClassVar[list[Disc]]
    _velocity: Tensor
    _time: int

    def __init__(self) -> None:
        discs = [*self._AGENTS.values(), *self._LANDMARKS]
        radius, solid, push, top_speed, self._start_within = torch.tensor(discs, dtype=torch.float64).T
        self._count = count = len(self._AGENTS)
        self._push, self._top_speed = push[:count, None], top_speed[:count, None]
        # Each pair of solid discs once, but for two landmarks.
        first, second = (solid[:count, None] * solid).triu(1).nonzero().T
        self._pairs, self._touching_at = (first, second), radius[first] + radius[second]
        self._begin(1)
        self.observation_spaces = {
            agent: Box(-np.inf, np.inf, (seen.shape[1],)) for agent, seen in self._observations().items()
        }
        self.action_spaces = {agent: Discrete(len(MOVES)) for agent in self._AGENTS}

    def reset(self, episodes: int, /) -> dict[str, Tensor]:
        """Begin this many episodes."""
        self._begin(episodes)
        self._position.uniform_(-1, 1).mul_(self._start_within[:, None])
        self._goal.random_(len(self._LANDMARKS))
        return self._observations()

    def step(self, actions: Mapping[str, Tensor], /) -> Step:
        """Actions are 0 to stay, and 1 to 4 for left, right, down and up. The 25th step truncates."""
        force = self._moves(actions) * self._push
        if len(self._touching_at):
            force = force + self._contact_force()
        self._position[:, : self._count] += _TICK * self._velocity
        velocity = _KEPT_SPEED * self._velocity + _TICK * force
        self._velocity = velocity / (velocity.norm(dim=2, keepdim=True) / self._top_speed).clamp(min=1.0)
        self._time += 1
        touching = self._between().norm(dim=2) < self._touching_at
        never = torch.zeros(len(force), 1, dtype=torch.bool)
        costs = {"collisions": touching.sum(1)}
        return Step(
            self._observations(), self._rewards(touching), never, never | (self._time >= _STEPS), costs
        )

    @abstractmethod
    def expert(self, observations: Mapping[str, Tensor], /) -> dict[str, Tensor]:
        """Scripted actions, each from that agent's own observation."""

    @abstractmethod
    def _seen_by(self, agent: int) -> list[Tensor]: ...

    @abstractmethod
    def _rewards(self, touching: Tensor) -> Tensor:
        """`touching` has a column for each of `_pairs`."""

    def _begin(self, episodes: int) -> None:
        self._position = torch.zeros(episodes, len(self._start_within), 2, dtype=torch.float64)
        self._velocity = torch.zeros(episodes, self._count, 2, dtype=torch.float64)
        self._goal = torch.zeros(episodes, dtype=torch.long)
        self._time = 0

    def _moves(self, actions: Mapping[str, Tensor]) -> Tensor:
        return MOVES[torch.stack([actions[agent] for agent in self._AGENTS], 1)]

    def _observations(self) -> dict[str, Tensor]:
        return {agent: torch.cat(self._seen_by(index), 1).float() for index, agent in enumerate(self._AGENTS)}

    def _landmarks_from(self, agent: int) -> Tensor:
        return (self._position[:, self._count :] - self._position[:, agent, None]).flatten(1)

    def _others_from(self, agent: int) -> Tensor:
        others = [other for other in range(self._count) if other != agent]
        return (self._position[:, others] - self._position[:, agent, None]).flatten(1)

    def _goal_from(self, agent: int) -> Tensor:
        goal = self._position[torch.arange(len(self._goal)), self._count + self._goal]
        return goal - self._position[:, agent]

    def _between(self) -> Tensor:
        return self._position[:, self._pairs[0]] - self._position[:, self._pairs[1]]

    def _contact_force(self) -> Tensor:
        between = self._between()
        distance = between.norm(dim=2, keepdim=True)
        depth = functional.softplus(self._touching_at[:, None] - distance, beta=1 / _SOFTNESS)
        force = _STIFFNESS * depth * between / distance
        total = torch.zeros_like(self._position).index_add_(1, self._pairs[0], force)
        return total.index_add_(1, self._pairs[1], -force)[:, : self._count]


def towards(target: Tensor, velocity: Tensor, push: float = 5.0) -> Tensor:
    """The move after which a disc would coast to rest nearest to `target`, which is relative to it."""
    coast = _TICK / (1 - _KEPT_SPEED)
    rests = coast * (velocity[:, None] + _TICK * push * MOVES.float())
    nearest: Tensor = (rests - target[:, None]).norm(dim=2).argmin(1)
    return nearest
