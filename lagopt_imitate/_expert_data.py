"""Demonstrations, checked against an environment."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._demonstrations import Demonstrations
from ._environments import Space, Spaces
from ._environments.spaces import checked


class ExpertData:
    """Demonstrations that fit an environment, as tensors. The flags have a column for each agent."""

    def __init__(self, given: Demonstrations | str | PathLike[str], spaces: Spaces) -> None:
        if isinstance(given, str | PathLike):
            given = Demonstrations.load(given)
        if not isinstance(given, Demonstrations):
            raise ValueError(f"Give Demonstrations or the path of their file, not a {type(given).__name__}.")
        if given.actions.keys() != set(spaces.agents):
            raise ValueError(
                f"The demonstrations are of {list(given.actions)}, but the environment's agents are "
                f"{list(spaces.agents)}."
            )
        self.acting = torch.from_numpy(np.stack([given.acting[agent] for agent in spaces.agents], 1))
        self.lengths = torch.from_numpy(given.lengths)
        self.terminated = torch.from_numpy(np.stack([given.terminated[agent] for agent in spaces.agents], 1))
        self.observations: dict[str, Tensor] = {}
        self.actions: dict[str, Tensor] = {}
        for agent, acting in zip(spaces.agents, self.acting.T, strict=True):
            if not acting.any():
                raise ValueError(f"{agent!r} acts at no step of the demonstrations.")
            self.observations[agent] = _checked_rows(
                given.observations[agent], acting, spaces.observations[agent], f"observations of {agent!r}"
            )
            self.actions[agent] = _checked_rows(
                given.actions[agent], acting, spaces.actions[agent], f"actions of {agent!r}"
            )

    def tensors(self) -> list[Tensor]:
        return [
            self.lengths,
            self.acting,
            self.terminated,
            *self.observations.values(),
            *self.actions.values(),
        ]


def _checked_rows(array: NDArray[Any], acting: Tensor, space: Space, what: str) -> Tensor:
    values = torch.from_numpy(array.astype(np.float64))
    # The rows of an agent that has left may hold anything, such as NaN, so a valid row replaces them.
    values[~acting] = values[acting][0].clone()
    return checked(values, space, f"The demonstrated {what}")
