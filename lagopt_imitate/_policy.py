"""The learned policy: what it does, and its file."""

import copy
import dataclasses
import json
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from lagopt import RandomStream
from lagopt.files import WeightsFile

from ._environments import Actor, BoxSpace, DiscreteSpace, ProductSpace, Space, Spaces
from ._environments.conversion import described, from_description
from ._environments.native import (
    checked,
    from_leaves,
    is_dict_of,
    leaves_of,
    numpy_actions,
    packed,
    tensor_of,
    unpacked,
)
from ._environments.spaces import leaf_spaces, split
from ._networks import AgentPolicy

_FILE = WeightsFile("policy", format=2)


class Policy(nn.Module):
    """A network for each agent, which sees that agent's observation alone.

    It comes from `clone`, `imitate` or `Policy.load`.

    Attributes:
        agents: Their names. A Gymnasium environment's one agent is "agent".
    """

    def __init__(self, spaces: Spaces, width: int) -> None:
        super().__init__()
        self._spaces, self._width = spaces, width
        self.agents = spaces.agents
        self._networks = {
            agent: AgentPolicy(spaces.observations[agent], spaces.actions[agent], width)
            for agent in self.agents
        }
        self.networks = nn.ModuleList(self._networks.values())  # A module's name may hold no dot.

    @torch.no_grad()
    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """An action for an observation, or a dict of actions for a dict of observations by agent.

        An observation may have rows in front: for a Dict or Tuple space, each of its arrays. Tensors give
        tensors on their own device, and all else gives NumPy values. Actions are drawn with torch's default
        generator. `greedy` takes the likeliest instead, which is another policy than the one whose limits
        were judged.
        """
        if isinstance(observation, Mapping) and not self._is_one_agents(observation):
            # PettingZoo allows further keys, such as "common".
            ours = [agent for agent in observation if str(agent) in self.agents] or observation
            return {agent: self._act(str(agent), observation[agent], greedy) for agent in ours}
        if len(self.agents) > 1:
            raise ValueError(f"Give a dict of observations, by agent: {list(self.agents)}.")
        return self._act(self.agents[0], observation, greedy)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, whole or not at all."""
        spaces = [{agent: described(space) for agent, space in part.items()} for part in self._spaces]
        description = {"observations": spaces[0], "actions": spaces[1], "width": self._width}
        is_plain = all(_fits_format_1(space) for part in self._spaces for space in part.values())
        file = dataclasses.replace(_FILE, format=1) if is_plain else _FILE
        file.write(path, json.dumps(description), self.state_dict())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Policy":
        """Read a file from `save`. It needs no environment, and runs no pickled code."""
        text, tensors = _FILE.read(path)
        description = json.loads(text)
        spaces = Spaces(
            *(
                {agent: from_description(fields) for agent, fields in description[part].items()}
                for part in Spaces._fields
            )
        )
        with RandomStream(0, torch.device("cpu")):
            policy = cls(spaces, description["width"])
        policy.load_state_dict(tensors)
        return policy.eval()

    def _is_one_agents(self, observation: Mapping[Any, Any]) -> bool:
        """Whether a dict is a value of the only agent's Dict space, which may have "agent" as a key."""
        agent, space = next(iter(self._spaces.observations.items()))
        if len(self.agents) > 1 or not isinstance(space, ProductSpace):
            return False
        return agent not in map(str, observation) or is_dict_of(observation, space)

    def _act(self, agent: str, observation: Any, greedy: bool) -> Any:
        if agent not in self.agents:
            raise ValueError(f"The policy acts for {list(self.agents)}, and not for {agent!r}.")
        space, what = self._spaces.observations[agent], f"The observations of {agent!r}"
        given = leaves_of(observation, space, what)
        leaves = [tensor_of(leaf, what) for leaf in given]
        is_one = leaves[0].dim() <= len(leaf_spaces(space)[0].shape)
        rows = from_leaves([leaf[None] if is_one else leaf for leaf in leaves], space)
        values = checked(packed(rows, space, what), space, what)
        network = self._networks[agent]
        device = network.observations.centre.device
        # In half precision it would be another policy than the one whose limits were judged.
        with torch.autocast(device.type, enabled=False):
            chosen = network.sample(values.to(device), greedy)
        space = self._spaces.actions[agent]
        actions = space.clip(chosen[0] if is_one else chosen)
        if tensors := [leaf for leaf in given if isinstance(leaf, Tensor)]:
            return unpacked(actions.to(tensors[0].device), space)
        parts = zip(split(actions.cpu(), space), leaf_spaces(space), strict=True)
        arrays = [(numpy_actions(part, leaf), isinstance(leaf, DiscreteSpace)) for part, leaf in parts]
        return from_leaves([array[()] if is_scalar else array for array, is_scalar in arrays], space)


def network_of(policy: Policy, agent: str) -> AgentPolicy:
    return policy._networks[agent]


def on_cpu(policy: Policy) -> Policy:
    """The policy, or a copy of it, in float32 on the CPU: episodes are played and seeded there."""
    if all(each.is_cpu and each.dtype == torch.float32 for each in policy.parameters()):
        return policy
    return copy.deepcopy(policy).cpu().float()


def actor_of(policy: Policy, agents: Iterable[str]) -> Actor:
    """Its actions are not clipped, since PPO needs the density of the samples themselves."""
    networks = {agent: network_of(policy, agent) for agent in agents}
    return lambda observations: {
        agent: network.sample(observations[agent]) for agent, network in networks.items()
    }


def require_same_spaces(policy: Policy, spaces: Spaces, agents: Iterable[str]) -> None:
    for agent in agents:
        if agent not in policy.agents:
            raise ValueError(f"The policy acts for {list(policy.agents)}, and not for {agent!r}.")
        for part, ours, theirs in zip(Spaces._fields, policy._spaces, spaces, strict=True):
            if ours[agent] != theirs[agent]:
                raise ValueError(
                    f"Each of the {part} of {agent!r} is {theirs[agent]} in this environment, but "
                    f"{ours[agent]} for the policy."
                )


def _fits_format_1(space: Space) -> bool:
    return isinstance(space, BoxSpace | DiscreteSpace) and "dtype" not in described(space)
