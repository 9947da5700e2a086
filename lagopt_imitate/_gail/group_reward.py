"""The discriminators' rewards in one group's rollouts, and their policy gradient."""

import torch
from torch import Tensor
from torch.nn import functional

from .critic import Critic, Rewards
from .discriminator import Discriminator
from .dynamics import LinearDynamics
from .features import Features
from .rollouts import AgentGroup, EvaluatedRollout, Output


class GroupReward:
    """Unless the rewards are `shared`, each goes to the agent that it is about."""

    def __init__(
        self, output: Output, group: AgentGroup, discriminators: list[Discriminator], shared: bool
    ) -> None:
        self.group, self._shared, self._dynamics = group, shared, output.learner.dynamics
        self._discriminators = [d for d in discriminators if group in (d.spec.learners, d.spec.opponents)]
        views = [view for each in self._discriminators for view in each.spec.views]
        credit = torch.tensor([[shared or agent in view for agent in group] for view in views])
        self.critic = Critic(output, group, self.rewards, credit.float(), time_aware=False)

    def rewards(self, rollout: EvaluatedRollout) -> Rewards:
        return self._scored(rollout)[0]

    def surrogate(self, output: Output) -> Tensor:
        """PPO's, and the model's if there is one."""
        rollout, surrogate = output.rollouts[self.group], self.critic.surrogate(output)
        if (values := self._scored(rollout)[1]) is None:
            return surrogate
        return surrogate + rollout.model_surrogate(values)

    def _scored(self, rollout: EvaluatedRollout) -> tuple[Rewards, Tensor | None]:
        return rollout.cached(self, lambda: self._score(rollout))

    def _score(self, rollout: EvaluatedRollout) -> tuple[Rewards, Tensor | None]:
        """The rewards, and by the model the value of each action feature at each step."""
        features = Features(
            *(
                {agent: each.detach().requires_grad_() for agent, each in part.items()}
                for part in rollout.step_features
            )
        )
        with torch.set_grad_enabled(self._dynamics is not None):
            parts = zip(*(each.rewards(rollout, features) for each in self._discriminators), strict=True)
            rewards = Rewards(*map(torch.cat, parts))
            total = rewards.amounts.sum()
        values = self._action_values(total, features, self._dynamics) if self._dynamics else None
        return rewards._replace(amounts=rewards.amounts.detach()), values

    def _action_values(self, total: Tensor, features: Features, dynamics: LinearDynamics) -> Tensor:
        inputs = [each for part in features for each in part.values()]
        slopes, agents = torch.autograd.grad(total, inputs, materialize_grads=True), len(features.actions)
        in_next_state = functional.pad(torch.cat(slopes[:agents], 2)[:, 1:], (0, 0, 0, 1))
        at_once = torch.cat(slopes[agents:], 2)
        if self._shared:
            return at_once + dynamics.action_values(dynamics.accumulated(in_next_state))
        own_state, own_actions = map(_own_columns, features)
        later = dynamics.action_values(dynamics.accumulated(in_next_state * own_state))
        return at_once + (later * own_actions).sum(0)


def _own_columns(by_agent: dict[str, Tensor]) -> Tensor:
    """For each agent, a mask of its own among all agents' features."""
    ones = [torch.ones(1, each.shape[-1], dtype=torch.float32) for each in by_agent.values()]
    masks: Tensor = torch.block_diag(*ones)
    return masks[:, None, None]
