"""Demonstrations, checked against an environment."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._demonstrations import Demonstrations
from ._environments import ONLY_AGENT, Space, Spaces
from ._environments.native import checked, is_dict_of, packed


class ExpertData:
    """Demonstrations that fit an environment, as tensors. The flags have a column for each agent."""

    def __init__(self, given: Demonstrations | str | PathLike[str], spaces: Spaces) -> None:
        if isinstance(given, str | PathLike):
            given = Demonstrations.load(given)
        if not isinstance(given, Demonstrations):
            raise ValueError(f"Give Demonstrations or the path of their file, not a {type(given).__name__}.")
        if spaces.agents == (ONLY_AGENT,):
            given = _of_only_agent(given, spaces)
        if given.actions.keys() != set(spaces.agents):
            raise ValueError(
                f"The demonstrations are of {list(given.actions)}, but the environment's agents are "
                f"{list(spaces.agents)}. Give both observations and actions as a dict with those keys."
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


def _of_only_agent(given: Demonstrations, spaces: Spaces) -> Demonstrations:
    """Keys that were taken for agents may turn out to be those of the only agent's Dict spaces."""
    observations, actions = (
        {ONLY_AGENT: keyed} if is_dict_of(keyed, part[ONLY_AGENT]) else keyed
        for keyed, part in zip((given.observations, given.actions), spaces, strict=True)
    )
    terminated, *others = given.terminated.values()
    are_alike = all(np.array_equal(terminated, each) for each in others) and np.all([*given.acting.values()])
    is_misread = observations is not given.observations or actions is not given.actions
    if is_misread and are_alike and observations.keys() == actions.keys():
        return Demonstrations(observations, actions, given.lengths, terminated)
    return given


def _checked_rows(arrays: Any, acting: Tensor, space: Space, part: str) -> Tensor:
    what = f"The demonstrated {part}"
    values = packed(arrays, space, what, any_scalar=True)
    # The rows of an agent that has left may hold anything, such as NaN, so a valid row replaces them.
    values[~acting] = values[acting][0].clone()
    return checked(values, space, what)
