"""The learned policy: what it does, and its file."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from lagopt import RandomStream
from lagopt.files import WeightsFile

from ._environments import Actor, DiscreteSpace, ProductSpace, Spaces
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


class Architecture(NamedTuple):
    """`kinds` lists the agents of each network. The defaults are what format 1 leaves unsaid."""

    width: int
    depth: int = 2
    kinds: Sequence[Sequence[str]] | None = None


class Policy(nn.Module):
    """What each agent does, given its own observation alone. Agents with the same spaces share a network.

    It comes from `clone`, `imitate` or `Policy.load`.

    Attributes:
        agents: Their names. A Gymnasium environment's one agent is "agent".
    """

    def __init__(self, spaces: Spaces, architecture: Architecture) -> None:
        super().__init__()
        self._spaces, self._architecture = spaces, architecture
        self.agents = spaces.agents
        width, depth, kinds = architecture
        self._kinds = kinds or [[agent] for agent in self.agents]
        self.networks = nn.ModuleList(
            AgentPolicy(spaces.observations[kind[0]], spaces.actions[kind[0]], width, depth, len(kind))
            for kind in self._kinds
        )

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
        description = {"observations": spaces[0], "actions": spaces[1], **self._architecture._asdict()}
        _FILE.write(path, json.dumps(description), self.state_dict())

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
        stated = {key: description[key] for key in Architecture._fields if key in description}
        return policy_with(tensors, spaces, Architecture(**stated))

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
        ((network, _, members),) = kinds_of(self, [agent])
        device = network.observations.centre.device
        # In half precision it would be another policy than the one whose limits were judged.
        with torch.autocast(device.type, enabled=False):
            chosen = network.sample(values.to(device)[:, None], members, greedy)[:, 0]
        space = self._spaces.actions[agent]
        actions = space.clip(chosen[0] if is_one else chosen)
        if tensors := [leaf for leaf in given if isinstance(leaf, Tensor)]:
            return unpacked(actions.to(tensors[0].device), space)
        parts = zip(split(actions.cpu(), space), leaf_spaces(space), strict=True)
        arrays = [(numpy_actions(part, leaf), isinstance(leaf, DiscreteSpace)) for part, leaf in parts]
        return from_leaves([array[()] if is_scalar else array for array, is_scalar in arrays], space)


class Kind(NamedTuple):
    """Some of the agents that share a network, and their numbers in it."""

    network: AgentPolicy
    agents: tuple[str, ...]
    members: list[int]

    def stack(self, by_agent: Mapping[str, Tensor], dim: int) -> Tensor:
        return torch.stack([by_agent[agent] for agent in self.agents], dim)

    def unstack(self, stacked: Tensor, dim: int) -> dict[str, Tensor]:
        return dict(zip(self.agents, stacked.unbind(dim), strict=True))


def kinds_of(policy: Policy, agents: Iterable[str]) -> list[Kind]:
    wanted, kinds = set(agents), []
    for network, kind in zip(policy.networks, policy._kinds, strict=True):
        if members := [number for number, agent in enumerate(kind) if agent in wanted]:
            kinds.append(Kind(cast(AgentPolicy, network), tuple(kind[each] for each in members), members))
    return kinds


def policy_with(weights: Mapping[str, Tensor], spaces: Spaces, architecture: Architecture) -> Policy:
    with RandomStream(0, torch.device("cpu")):
        policy = Policy(spaces, architecture)
    policy.load_state_dict(weights)
    return policy.eval()


def on_cpu(policy: Policy) -> Policy:
    """The policy, or a copy of it, in float32 on the CPU: episodes are played and seeded there."""
    if all(each.is_cpu and each.dtype == torch.float32 for each in policy.parameters()):
        return policy
    return copy.deepcopy(policy).cpu().float()


def actor_of(policy: Policy, agents: Iterable[str]) -> Actor:
    """Its actions are not clipped, since PPO needs the density of the samples themselves."""
    kinds = kinds_of(policy, agents)

    def act(observations: dict[str, Tensor]) -> dict[str, Tensor]:
        actions: dict[str, Tensor] = {}
        for kind in kinds:
            actions |= kind.unstack(kind.network.sample(kind.stack(observations, 1), kind.members), 1)
        return actions

    return act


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
