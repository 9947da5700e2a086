"""The policy loss, and the four ways to assign discriminators to agents."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from lagopt import Adversary, ObjectiveTerm

from .._expert_data import ExpertData
from .critic import Critic
from .digest import digest
from .discriminator import Discriminator, DiscriminatorSpec
from .rollouts import AgentGroup, Output

Method = Literal["centralised", "decentralised", "independent", "zero-sum"]


def discriminator_specs(
    method: Method, agents: AgentGroup, side: Sequence[str] | None
) -> list[DiscriminatorSpec]:
    spelt = str(method).strip().lower().replace("ized", "ised").replace("_", "-")
    if spelt not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}.")
    if spelt == "zero-sum":
        return [DiscriminatorSpec(agents, *_sides(agents, side))]
    if side is not None:
        raise ValueError('side= goes with method="zero-sum" alone.')
    if spelt == "centralised":
        return [DiscriminatorSpec(agents, agents)]
    return [DiscriminatorSpec((agent,), agents if spelt == "decentralised" else (agent,)) for agent in agents]


def _sides(agents: AgentGroup, side: Sequence[str] | None) -> tuple[AgentGroup, AgentGroup]:
    if side is None:
        side = agents[:1] if len(agents) == 2 else ()
    named = {side} if isinstance(side, str) else set(map(str, side))
    if not named or not named < set(agents):
        raise ValueError(
            f"Zero-sum play has two sides. Give as side= some, but not all, of the agents {list(agents)}."
        )
    return tuple(a for a in agents if a in named), tuple(a for a in agents if a not in named)


class PolicyLoss(ObjectiveTerm[Output]):
    """Minus an episode's reward from the discriminators, in nats. Its gradient is PPO's."""

    def __init__(self, specs: Sequence[DiscriminatorSpec], expert_data: ExpertData) -> None:
        super().__init__()
        self._specs, self._expert_data = specs, expert_data
        self._reward_models: list[tuple[AgentGroup, Discriminator, Critic]] = []
        self.groups = list(dict.fromkeys(each for s in specs for each in (s.learners, s.opponents) if each))

    def prepare(self, output: Output, /) -> None:
        for spec in self._specs:
            discriminator = Discriminator(spec, output.learner.policy, self._expert_data)
            for group in filter(None, (spec.learners, spec.opponents)):
                rewarded = tuple(agent for agent in group if agent in spec.observed)
                critic = Critic(output, group, rewarded, discriminator.rewards, time_aware=False)
                self._reward_models.append((group, discriminator, critic))

    def get_extra_state(self) -> int:
        return digest(self._expert_data.tensors())

    def set_extra_state(self, state: int) -> None:
        """The objective's value does not read the demonstrations, so the core cannot see them change."""
        if state != self.get_extra_state():
            raise ValueError("The checkpoint is of other demonstrations. Delete it, or give another path.")

    def adversaries(self) -> list[Adversary[Output]]:
        return [
            player for _, discriminator, critic in self._reward_models for player in (discriminator, critic)
        ]

    def __call__(self, output: Output, /) -> Tensor:
        loss = torch.zeros((), dtype=torch.float32)
        for group, discriminator, critic in self._reward_models:
            rewards, surrogate = discriminator.rewards(output.rollouts[group]), critic.surrogate(output)
            loss = loss - (rewards.amounts * rewards.running).sum(1).mean() - (surrogate - surrogate.detach())
        return loss
