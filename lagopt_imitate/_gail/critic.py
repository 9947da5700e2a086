"""From rewards to a policy gradient: a central critic, GAE, and PPO's clipped surrogate."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._networks import mlp
from .rollouts import AgentGroup, EvaluatedRollout, Output

_CLIP = 0.2
_WIDTH = 64
_MOMENTS_RATE = 0.01


class Rewards(NamedTuple):
    """Several rewards in a rollout. Each tensor is indexed by the reward first.

    Attributes:
        amounts: For each episode and step.
        running: Whether the step counts.
        ended: Whether the episode's future rewards are known. Elsewhere the critic's value is bootstrapped.
        absorbing_reward: The reward for each step after a termination.
    """

    amounts: Tensor
    running: Tensor
    ended: Tensor
    absorbing_reward: Tensor


class _Estimates(NamedTuple):
    predictions: Tensor
    targets: Tensor
    advantages: Tensor
    running: Tensor


class Critic(nn.Module):
    """The value of each reward, from all agents' observations. The core trains it as an adversary.

    `credit` has a row for each reward and a column for each agent of the group: 1 if the agent is paid it.
    A `time_aware` critic also sees the step's number, for rewards that stop at a time limit.
    """

    steps = 1
    moments: Tensor

    def __init__(
        self,
        output: Output,
        group: AgentGroup,
        rewards_of: Callable[[EvaluatedRollout], Rewards],
        credit: Tensor,
        time_aware: bool,
    ) -> None:
        super().__init__()
        self._group, self._credit = group, credit
        self._rewards_of, self._time_aware = rewards_of, time_aware
        self._horizon = output.learner.plan.horizon
        self._discount = min(max(1 - 1 / self._horizon, 0.9), 0.99)
        self._gae_lambda = 1 - 0.2 * output.learner.plan.step_scale
        self.network = mlp(self._inputs(output.rollouts[group]).shape[2], len(credit), _WIDTH)
        # The mean and the deviation of its targets, whose units are the user's. A deviation of 0 is unset.
        self.register_buffer("moments", torch.zeros(2, dtype=torch.float32))

    def surrogate(self, output: Output) -> Tensor:
        """PPO's clipped surrogate, summed over an episode. With r the probability ratio and A the advantage,

        surrogate = min(r A, clamp(r, 1 - clip, 1 + clip) A)
        """
        rollout = output.rollouts[self._group]
        advantages, ratio = self._estimates(rollout).advantages.movedim(0, 2) @ self._credit, rollout.ratio
        surrogates = torch.minimum(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages)
        return (surrogates * rollout.acting).sum() / len(surrogates)

    def loss(self, output: Output, /) -> Tensor:
        found = self._estimates(output.rollouts[self._group])
        targets = found.targets[found.running]
        batch_moments = torch.stack([targets.mean(), targets.std(correction=0).clamp(min=1e-8)])
        self.moments.lerp_(batch_moments, _MOMENTS_RATE if self.moments[1] > 0 else 1.0)
        mean, deviation = self.moments
        standardised = (targets - mean) / deviation
        return functional.huber_loss(found.predictions[found.running], standardised, delta=3.0)

    def _estimates(self, rollout: EvaluatedRollout) -> _Estimates:
        return rollout.cached(self, lambda: self._compute_estimates(rollout))

    def _compute_estimates(self, rollout: EvaluatedRollout) -> _Estimates:
        predictions = self.network(self._inputs(rollout)).movedim(2, 0)
        values = self.moments[0] + self.moments[1] * predictions.detach()
        rewards = self._rewards_of(rollout)
        advantages = generalised_advantages(rewards, values, self._discount, self._gae_lambda)
        running = rewards.running
        mean = advantages.sum((1, 2), keepdim=True) / running.sum((1, 2), keepdim=True)
        return _Estimates(
            predictions[..., :-1], advantages + values[..., :-1], (advantages - mean) * running, running
        )

    def _inputs(self, rollout: EvaluatedRollout) -> Tensor:
        episodes = rollout.episodes
        present = functional.pad(episodes.acting, (0, 0, 0, 1)) | ~episodes.terminated[:, None]
        clock = torch.arange(present.shape[1], dtype=torch.float32) / self._horizon * self._time_aware
        return torch.cat([rollout.state, present, clock[:, None].expand(len(present), -1, 1)], 2)


def generalised_advantages(rewards: Rewards, values: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """Generalised advantage estimates. `values` has one step more than the rewards.

    delta[t] = amounts[t] + discount * values[t + 1] - values[t]
    advantage[t] = delta[t] + discount * gae_lambda * advantage[t + 1]
    """
    amounts, running, ended, absorbing_reward = rewards
    is_last = running & ~functional.pad(running[..., 1:], (0, 1))
    absorbed = absorbing_reward[:, None, None] / (1 - discount)
    following = torch.where(is_last & ended[..., None], absorbed, values[..., 1:])
    advantages = (amounts + discount * following - values[..., :-1]) * running
    # Each pass doubles the steps that are summed, so long episodes need few.
    reach, decay = 1, discount * gae_lambda
    while reach < advantages.shape[-1]:
        advantages = advantages + decay * functional.pad(advantages[..., reach:], (0, reach))
        reach, decay = 2 * reach, decay**2
    return advantages
