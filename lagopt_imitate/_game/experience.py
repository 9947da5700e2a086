"""The problem's data and model: episodes of the present policy, and how much likelier it now makes them."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from .._environments import Actor, Episodes, Stage
from .._policy import Policy, actor_of, network_of

Lineup = tuple[str, ...]  # the agents that the learner plays; stand-ins for the experts play the rest
Value = TypeVar("Value")


class Played(NamedTuple):
    """`log_probability` is that of each agent's actions when they were taken."""

    episodes: Episodes
    log_probability: Tensor


Batch = dict[Lineup, Played]


class Replay:
    """One lineup's episodes, as the present policy sees them."""

    def __init__(
        self, policy: Policy, lineup: Lineup, episodes: Episodes, then: Tensor | None = None
    ) -> None:
        self.policy, self.lineup, self.episodes, self._then = policy, lineup, episodes, then
        self.seen = {a: network_of(policy, a).sees(episodes.observations[a]) for a in policy.agents}
        self._kept: dict[Hashable, Any] = {}

    @cached_property
    def log_probability(self) -> Tensor:
        by_agent = [
            network_of(self.policy, a).log_probability(self.seen[a][:, :-1], self.episodes.actions[a])
            for a in self.lineup
        ]
        return torch.stack(by_agent, 2)

    @cached_property
    def ratio(self) -> Tensor:
        """With a column for each agent of the lineup. Far past the clip its size only risks overflow."""
        assert self._then is not None
        return (self.log_probability - self._then).clamp(max=3.0).exp()

    def columns(self, agents: Lineup) -> list[int]:
        return [self.policy.agents.index(agent) for agent in agents]

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A term and its adversary need the same forward pass."""
        if key not in self._kept:
            self._kept[key] = compute()
        value: Value = self._kept[key]
        return value


class Output(NamedTuple):
    replays: dict[Lineup, Replay]
    learner: "Learner"


class Learner(nn.Module):
    """`stand_ins` gives the actors for the agents that are not in a lineup."""

    def __init__(
        self, policy: Policy, stage: Stage, stand_ins: Callable[[Lineup], list[Actor]], plan: "Plan"
    ) -> None:
        super().__init__()
        self.policy, self.stage, self._stand_ins, self.plan = policy, stage, stand_ins, plan

    def play(self, lineup: Lineup, episodes: int) -> Episodes:
        others = tuple(agent for agent in self.policy.agents if agent not in lineup)
        return self.stage.play([actor_of(self.policy, lineup), *self._stand_ins(others)], episodes)

    def forward(self, batch: Batch) -> Output:
        return Output(
            {lineup: Replay(self.policy, lineup, *played) for lineup, played in batch.items()}, self
        )


class Plan(NamedTuple):
    """How much is played.

    Attributes:
        episodes: For each lineup in a round.
        horizon: The steps of a usual episode.
        audit_episodes: For a verdict on a limit.
        audit_risk: The chance that one audit may have of a false "met".
    """

    episodes: int
    horizon: float
    audit_episodes: int
    audit_risk: float


class Experience:
    """Each pass plays a round with the present policy, and goes over it `epochs` times, in `parts`."""

    from_model = True

    def __init__(
        self, learner: Learner, episodes: Mapping[Lineup, int], epochs: int = 1, parts: int = 1
    ) -> None:
        self._learner, self._episodes, self._epochs, self._parts = learner, episodes, epochs, parts

    def __iter__(self) -> Iterator[Batch]:
        whole = {lineup: self._played(lineup, count) for lineup, count in self._episodes.items()}
        for _ in range(self._epochs):
            shares = [torch.randperm(count).tensor_split(self._parts) for count in self._episodes.values()]
            for rows in zip(*shares, strict=True):
                yield {lineup: _part(whole[lineup], each) for lineup, each in zip(whole, rows, strict=True)}

    @torch.no_grad()
    def _played(self, lineup: Lineup, count: int) -> Played:
        episodes = self._learner.play(lineup, count)
        return Played(episodes, Replay(self._learner.policy, lineup, episodes).log_probability)


def _part(played: Played, rows: Tensor) -> Played:
    episodes = played.episodes.select(rows)
    return Played(episodes, played.log_probability[rows, : episodes.acting.shape[1]])
