"""The problem's data and model: rollouts of the current policy, and their probability ratios."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from .._environments import Actor, EnvironmentRunner, Episodes
from .._networks import Assessment
from .._policy import Policy, actor_of, kinds_of
from .dynamics import LinearDynamics
from .features import Features, features_of

AgentGroup = tuple[str, ...]  # the agents that the policy plays in a rollout; partners play the rest
Value = TypeVar("Value")

_MODEL_WEIGHT = 3.0  # beside PPO's surrogate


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
        self._cache: dict[Hashable, Any] = {}

    @cached_property
    def features(self) -> Features:
        return features_of(self.policy, self.episodes.observations, self.episodes.actions, axes=2)

    @cached_property
    def step_features(self) -> Features:
        """Without the observations after the last step."""
        observations, actions = self.features
        return Features({agent: each[:, :-1] for agent, each in observations.items()}, actions)

    @cached_property
    def state(self) -> Tensor:
        """All agents' observation features, side by side."""
        return torch.cat(list(self.features.observations.values()), 2)

    @cached_property
    def assessment(self) -> Assessment:
        """With a column for each agent of the group. `expected` has all agents' action features."""
        log_probability: dict[str, Tensor] = {}
        entropy: dict[str, Tensor] = {}
        expected = dict(self.features.actions)
        for kind in kinds_of(self.policy, self.group):
            features = kind.stack(self.step_features.observations, 2)
            found = kind.network.assess(features, kind.stack(self.episodes.actions, 2), kind.members)
            for by_agent, part in zip((log_probability, entropy, expected), found, strict=True):
                by_agent.update(kind.unstack(part, 2))
        present = zip(expected.values(), self.episodes.acting.split(1, 2), strict=True)
        return Assessment(
            torch.stack([log_probability[agent] for agent in self.group], 2),
            torch.stack([entropy[agent] for agent in self.group], 2),
            torch.cat([each * acting for each, acting in present], 2),
        )

    @cached_property
    def acting(self) -> Tensor:
        """With a column for each agent of the group."""
        return self.episodes.acting[..., [self.policy.agents.index(agent) for agent in self.group]]

    @cached_property
    def ratio(self) -> Tensor:
        """New probability over old, for each agent of the group. It is capped at e^3 against overflow."""
        assert self._old_log_probability is not None
        return (self.assessment.log_probability - self._old_log_probability).clamp(max=3.0).exp()

    def model_surrogate(self, action_values: Tensor) -> Tensor:
        """The value of an episode's expected actions, given a value for each action feature at each step."""
        return _MODEL_WEIGHT * (action_values * self.assessment.expected).sum() / len(action_values)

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
        dynamics: LinearDynamics | None,
    ) -> None:
        super().__init__()
        self.policy, self.runner, self._partners, self.plan = policy, runner, partners, plan
        self.dynamics = dynamics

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

    @property
    def step_scale(self) -> float:
        """From 1 for short episodes to 1/4 for long ones, whose actions are harder to credit.

        It scales the learning rate, the entropy bonus, and 1 - lambda in GAE.
        """
        return min(max(25 / self.horizon, 0.25), 1.0)


class RolloutLoader:
    """Each pass collects rollouts of the current policy, and yields them in `minibatches`."""

    from_model = True

    def __init__(self, learner: Learner, episodes: Mapping[AgentGroup, int], minibatches: int = 1) -> None:
        self._learner, self._episodes, self._minibatches = learner, episodes, minibatches

    def __iter__(self) -> Iterator[Batch]:
        whole = {group: self._collect(group, count) for group, count in self._episodes.items()}
        for number in range(self._minibatches):
            yield {group: _minibatch(each, number, self._minibatches) for group, each in whole.items()}

    @torch.no_grad()
    def _collect(self, group: AgentGroup, count: int) -> Rollout:
        episodes = self._learner.play(group, count)
        assessment = EvaluatedRollout(self._learner.policy, group, episodes).assessment
        return Rollout(episodes, assessment.log_probability)


def _minibatch(rollout: Rollout, number: int, minibatches: int) -> Rollout:
    """With fewer episodes than minibatches, an episode serves several."""
    count = len(rollout.episodes)
    rows = torch.arange(number % count, count, minibatches)
    episodes = rollout.episodes.select(rows)
    return Rollout(episodes, rollout.log_probability[rows, : episodes.acting.shape[1]])
