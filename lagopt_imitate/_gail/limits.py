"""Limits on what an episode adds up to, on average."""

import math
from abc import abstractmethod
from collections.abc import Iterable

import torch
from scipy import stats
from torch import Tensor

from lagopt import Adversary, ConstraintTerm, Estimate, Measurement, RandomStream, Sense

from .._environments import Episodes
from .critic import Critic, Rewards
from .digest import digest
from .rollouts import AgentGroup, EvaluatedRollout, Output

_AUDITED_AT_ONCE = 100_000  # steps


class EpisodeLimit(ConstraintTerm[Output]):
    """The measured total moves the multiplier, and the policy gradient's surrogate moves the policy."""

    @abstractmethod
    def amounts(self, episodes: Episodes, agents: AgentGroup) -> Tensor:
        """What each step of each episode adds."""

    def prepare(self, output: Output, /) -> None:
        if not isinstance(output, Output):
            raise ValueError(f"'{self.name}' is a limit on episodes, for lagopt_imitate.imitate alone.")
        agents, plan = output.learner.policy.agents, output.learner.plan
        credit = torch.ones(1, len(agents), dtype=torch.float32)
        self.critic = Critic(output, agents, self._rewards, credit, time_aware=True)
        # The audit's interval will be about this wide, so the limit is tightened by it from the start.
        spread = float(self._totals(output.rollouts[agents].episodes, agents).std(correction=0))
        self.headroom = float(stats.norm.isf(plan.audit_risk)) * spread / math.sqrt(plan.audit_episodes)

    def adversaries(self) -> list[Adversary[Output]]:
        return [self.critic]

    def __call__(self, output: Output, /) -> Measurement:
        agents = output.learner.policy.agents
        totals = self._totals(output.rollouts[agents].episodes, agents)
        return Measurement(
            totals.mean(), self._reward_sign() * self.critic.surrogate(output), rows=len(totals)
        )

    def audit(self, validation: Iterable[Output], training: Iterable[Output]) -> Estimate:
        """On fresh episodes. Their seed is a hash of the weights, so training cannot have adapted to it."""
        learner = next(iter(validation)).learner
        agents, plan = learner.policy.agents, learner.plan
        chunks = torch.arange(plan.audit_episodes).split(max(1, int(_AUDITED_AT_ONCE / plan.horizon)))
        with RandomStream(digest(learner.policy.parameters()), torch.device("cpu")):
            totals = [self._totals(learner.play(agents, len(chunk)), agents) for chunk in chunks]
        return mean_with_interval(torch.cat(totals), plan.audit_risk)

    def _reward_sign(self) -> int:
        return 1 if self.sense is Sense.AT_LEAST else -1

    def _totals(self, episodes: Episodes, agents: AgentGroup) -> Tensor:
        return self.amounts(episodes, agents).double().sum(1)

    def _rewards(self, rollout: EvaluatedRollout) -> Rewards:
        """A limit is on the episode as played, so nothing follows a truncation either."""
        episodes = rollout.episodes
        amounts = self._reward_sign() * self.amounts(episodes, rollout.group)
        ended = torch.ones(1, len(episodes), dtype=torch.bool)
        return Rewards(amounts[None], episodes.running[None], ended, amounts.new_zeros(1))


class Return(EpisodeLimit):
    """A floor on the expected return: an episode's rewards, summed with no discount.

    Args:
        limit: The floor.
        of: An agent's name. Left out, the floor is on the mean of all agents' returns.
    """

    sense = Sense.AT_LEAST

    def __init__(self, limit: float, of: str | None = None) -> None:
        super().__init__(limit, name="return" if of is None else f"return:{of}")
        self.of = None if of is None else str(of)

    def amounts(self, episodes: Episodes, agents: AgentGroup) -> Tensor:
        if self.of is not None and self.of not in agents:
            raise ValueError(f"'{self.name}' names no agent. They are {list(agents)}.")
        return episodes.rewards.mean(2) if self.of is None else episodes.rewards[..., agents.index(self.of)]


class Cost(EpisodeLimit):
    """A ceiling on an episode's expected cost.

    Args:
        limit: The ceiling.
        of: The key under which the environment's `info` gives the cost, at every step. What several agents
            give is added up.
    """

    def __init__(self, limit: float, of: str | None = None) -> None:
        super().__init__(limit, name="cost" if of is None else f"cost:{of}")
        self.of = "cost" if of is None else of

    def amounts(self, episodes: Episodes, agents: AgentGroup) -> Tensor:
        return episodes.cost(self.of)


def mean_with_interval(totals: Tensor, risk: float) -> Estimate:
    """Student's interval, with each end wrong at this `risk`, widened for outcomes too rare to be seen:

        half width = t(risk, n - 1) std / sqrt(n) + furthest ln(1 / risk) / n

    An outcome with the chance ln(1 / risk) / n may well be missing from n episodes. `furthest` is the
    largest deviation from the mean, or 1 if there is none: no collision in 100 is no proof of none.
    """
    count, mean = len(totals), float(totals.mean())
    furthest = float((totals - mean).abs().max()) if totals.min() < totals.max() else 1.0
    usual = float(stats.t.isf(risk, count - 1)) * float(totals.std()) / math.sqrt(count)
    half_width = usual + furthest * math.log(1 / risk) / count
    return Estimate(mean, mean - half_width, mean + half_width, {"episodes": count})
