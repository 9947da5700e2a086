"""The problem's data and model: rollouts of the current policy, and their probability ratios."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from .._environments import Actor, EnvironmentRunner, Episodes
from .._policy import Policy, actor_of, network_of

AgentGroup = tuple[str, ...]  # the agents that the policy plays in a rollout; partners play the rest
Value = TypeVar("Value")


class Rollout(NamedTuple):
    """`log_probability` is that of each agent's actions when they were taken."""

    episodes: Episodes
    log_probability: Tensor


Batch = dict[AgentGroup, Rollout]


class EvaluatedRollout:
    """One group's episodes, with their features and probabilities under the current policy."""

    def __init__(
        self, policy: Policy, group: AgentGroup, episodes: Episodes, old_log_probability: Tensor | None = None
    ) -> None:
        self.policy, self.group, self.episodes = policy, group, episodes
        self._old_log_probability = old_log_probability
        self.features = {
            a: network_of(policy, a).observation_features(episodes.observations[a]) for a in policy.agents
        }
        self._cache: dict[Hashable, Any] = {}

    @cached_property
    def log_probability(self) -> Tensor:
        by_agent = [
            network_of(self.policy, a).log_probability(self.features[a][:, :-1], self.episodes.actions[a])
            for a in self.group
        ]
        return torch.stack(by_agent, 2)

    @cached_property
    def ratio(self) -> Tensor:
        """New probability over old, for each agent of the group. It is capped at e^3 against overflow."""
        assert self._old_log_probability is not None
        return (self.log_probability - self._old_log_probability).clamp(max=3.0).exp()

    def columns(self, agents: AgentGroup) -> list[int]:
        return [self.policy.agents.index(agent) for agent in agents]

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A term and its adversary need the same forward pass."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: Value = self._cache[key]
        return value


class Output(NamedTuple):
    rollouts: dict[AgentGroup, EvaluatedRollout]
    learner: "Learner"


class Learner(nn.Module):
    """The problem's model. `partners` gives the actors for the agents outside a group."""

    def __init__(
        self,
        policy: Policy,
        runner: EnvironmentRunner,
        partners: Callable[[AgentGroup], list[Actor]],
        plan: "RolloutPlan",
    ) -> None:
        super().__init__()
        self.policy, self.runner, self._partners, self.plan = policy, runner, partners, plan

    def play(self, group: AgentGroup, episodes: int) -> Episodes:
        others = tuple(agent for agent in self.policy.agents if agent not in group)
        return self.runner.play([actor_of(self.policy, group), *self._partners(others)], episodes)

    def forward(self, batch: Batch) -> Output:
        return Output(
            {group: EvaluatedRollout(self.policy, group, *rollout) for group, rollout in batch.items()}, self
        )


class RolloutPlan(NamedTuple):
    """How much is played.

    Attributes:
        episodes: For each group in a round.
        horizon: The steps of a usual episode.
        audit_episodes: For a verdict on a limit.
        audit_risk: The chance that one audit may have of a false "met".
    """

    episodes: int
    horizon: float
    audit_episodes: int
    audit_risk: float


class RolloutLoader:
    """Each pass collects rollouts of the current policy, and yields them `epochs` times, in `minibatches`."""

    from_model = True

    def __init__(
        self, learner: Learner, episodes: Mapping[AgentGroup, int], epochs: int = 1, minibatches: int = 1
    ) -> None:
        self._learner, self._episodes = learner, episodes
        self._epochs, self._minibatches = epochs, minibatches

    def __iter__(self) -> Iterator[Batch]:
        whole = {group: self._collect(group, count) for group, count in self._episodes.items()}
        for _ in range(self._epochs):
            splits = [
                torch.randperm(count).tensor_split(self._minibatches) for count in self._episodes.values()
            ]
            for rows in zip(*splits, strict=True):
                yield {group: _minibatch(whole[group], each) for group, each in zip(whole, rows, strict=True)}

    @torch.no_grad()
    def _collect(self, group: AgentGroup, count: int) -> Rollout:
        episodes = self._learner.play(group, count)
        return Rollout(episodes, EvaluatedRollout(self._learner.policy, group, episodes).log_probability)


def _minibatch(rollout: Rollout, rows: Tensor) -> Rollout:
    episodes = rollout.episodes.select(rows)
    return Rollout(episodes, rollout.log_probability[rows, : episodes.acting.shape[1]])
