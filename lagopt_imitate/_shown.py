"""Demonstrations, checked against an environment."""

from os import PathLike

import numpy as np
import torch
from torch import Tensor

from ._demonstrations import Demonstrations
from ._environments import Spaces
from ._environments.spaces import checked


class Shown:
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
            for part in ("observations", "actions"):
                values = torch.from_numpy(getattr(given, part)[agent].astype(np.float64))
                values[~acting] = values[acting][0].clone()  # Whatever filled these rows, such as NaN.
                what = f"The demonstrated {part} of {agent!r}"
                getattr(self, part)[agent] = checked(values, getattr(spaces, part)[agent], what)

    def tensors(self) -> list[Tensor]:
        return [
            self.lengths,
            self.acting,
            self.terminated,
            *self.observations.values(),
            *self.actions.values(),
        ]
