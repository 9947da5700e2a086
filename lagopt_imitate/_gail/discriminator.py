"""The adversary that tells the experts' steps from the learner's, and so gives the learner's reward."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._expert_data import ExpertData
from .._networks import mlp
from .._policy import Policy, network_of
from .critic import Rewards
from .rollouts import AgentGroup, EvaluatedRollout, Output

_WIDTH = 64
_ROWS = 512
_GRADIENT_PENALTY = 0.1


class DiscriminatorSpec(NamedTuple):
    """What one discriminator sees, and which two kinds of rollout it tells apart.

    Attributes:
        observed: The agents whose observations and actions it sees.
        learners: The group that the policy plays in the rollouts labelled "learner".
        opponents: In zero-sum training, the group that it plays in the rollouts labelled "expert". If it is
            empty, the demonstrations have that label.
    """

    observed: AgentGroup
    learners: AgentGroup
    opponents: AgentGroup = ()


class Discriminator(nn.Module):
    """Its log-odds for "expert" are the reward.

    A terminated episode goes on for ever in an absorbing step of zeros, which is scored like any other.
    Otherwise the mere sign of the reward would teach the learner to stay alive, or to end it.
    """

    steps = 1

    def __init__(self, spec: DiscriminatorSpec, policy: Policy, expert_data: ExpertData) -> None:
        super().__init__()
        self.spec = spec
        self._columns = [policy.agents.index(agent) for agent in spec.observed]
        features = {
            agent: network_of(policy, agent).observation_features(expert_data.observations[agent])
            for agent in spec.observed
        }
        steps = self._steps(policy, features, expert_data.actions, expert_data.acting)
        self._expert_rows = self._with_absorbing(steps, expert_data.acting, expert_data.terminated)
        self.network = mlp(steps.shape[1], 1, _WIDTH)

    def rewards(self, rollout: EvaluatedRollout) -> Rewards:
        """For the group that the policy played: +r to the learners, and -r to their opponents."""
        return rollout.cached((self, "rewards"), lambda: self._rewards(rollout))

    def loss(self, output: Output, /) -> Tensor:
        opponents = self.spec.opponents
        real = self._rows(output.rollouts[opponents]) if opponents else self._expert_rows
        fake = self._rows(output.rollouts[self.spec.learners])
        rows = torch.cat([each[torch.randint(len(each), (_ROWS,))] for each in (real, fake)])
        logits = self.network(rows.requires_grad_())[:, 0]
        loss = functional.softplus(torch.cat([-logits[:_ROWS], logits[_ROWS:]])).mean()
        # Without a gradient penalty it memorises the demonstrations, and its reward is flat elsewhere.
        (gradients,) = torch.autograd.grad(logits.sum(), rows, create_graph=True)
        return loss + _GRADIENT_PENALTY * gradients.square().sum(1).mean()

    @torch.no_grad()
    def _rewards(self, rollout: EvaluatedRollout) -> Rewards:
        episodes, steps = rollout.episodes, self._steps_of(rollout)
        sign = 1 if rollout.group == self.spec.learners else -1
        return Rewards(
            sign * self.network(steps)[..., 0],
            episodes.acting[..., self._columns].any(2),
            episodes.terminated[:, self._columns].all(1),
            sign * self.network(steps.new_zeros(steps.shape[2]))[0],
        )

    def _rows(self, rollout: EvaluatedRollout) -> Tensor:
        return self._with_absorbing(
            self._steps_of(rollout), rollout.episodes.acting, rollout.episodes.terminated
        )

    def _steps_of(self, rollout: EvaluatedRollout) -> Tensor:
        features = {agent: each[:, :-1] for agent, each in rollout.features.items()}
        episodes = rollout.episodes
        return rollout.cached(
            self, lambda: self._steps(rollout.policy, features, episodes.actions, episodes.acting)
        )

    def _steps(
        self, policy: Policy, features: Mapping[str, Tensor], actions: Mapping[str, Tensor], acting: Tensor
    ) -> Tensor:
        parts = []
        for agent, column in zip(self.spec.observed, self._columns, strict=True):
            present = acting[..., column, None]
            action_features = network_of(policy, agent).action_features(actions[agent])
            parts.append(present * torch.cat([features[agent], action_features, present], -1))
        return torch.cat(parts, -1)

    def _with_absorbing(self, steps: Tensor, acting: Tensor, terminated: Tensor) -> Tensor:
        absorbed = int(terminated[:, self._columns].all(1).sum())
        return functional.pad(steps[acting[..., self._columns].any(-1)], (0, 0, 0, absorbed))
