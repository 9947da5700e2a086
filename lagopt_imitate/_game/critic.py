"""From a stream of payments to a policy gradient: a central critic, GAE, and PPO's clipped surrogate."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._networks import perceptron
from .experience import Lineup, Output, Replay

_CLIP = 0.2
_TRACE = 0.9
_WIDTH = 64
_FORGETTING = 0.01


class Payments(NamedTuple):
    """What some agents are paid.

    Attributes:
        amounts: For each episode and step.
        running: Whether the step counts.
        ended: Whether the episode's future is known. Elsewhere it was cut off, and the critic guesses.
        ever_after: What each step of that known future pays.
    """

    amounts: Tensor
    running: Tensor
    ended: Tensor
    ever_after: Tensor | float = 0.0


class _Appraisal(NamedTuple):
    guesses: Tensor
    targets: Tensor
    advantages: Tensor
    running: Tensor


class Critic(nn.Module):
    """An adversary only in how it is trained: it learns what is still to be paid, from all observations.

    A `timed` one also sees the step's number, for payments that stop when the time is up.
    """

    steps = 1
    moments: Tensor

    def __init__(
        self, output: Output, lineup: Lineup, paid: Lineup, pays: Callable[[Replay], Payments], timed: bool
    ) -> None:
        super().__init__()
        self._lineup, self._paid, self._pays, self._timed = lineup, paid, pays, timed
        self._horizon = output.learner.plan.horizon
        self._discount = min(max(1 - 1 / self._horizon, 0.9), 0.99)
        self.network = perceptron(self._state(output.replays[lineup]).shape[2], 1, _WIDTH)
        # The mean and the deviation of its targets, whose units are the user's. A deviation of 0 is unset.
        self.register_buffer("moments", torch.zeros(2, dtype=torch.float32))

    def gain(self, output: Output) -> Tensor:
        """PPO's cautious estimate of how much more an episode now pays than when it was played."""
        replay = output.replays[self._lineup]
        advantages = self._appraise(replay).advantages[..., None]
        ratio = replay.ratio[..., [self._lineup.index(agent) for agent in self._paid]]
        gains = torch.minimum(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages)
        return (gains * replay.episodes.acting[..., replay.columns(self._paid)]).sum() / len(gains)

    def loss(self, output: Output, /) -> Tensor:
        found = self._appraise(output.replays[self._lineup])
        targets = found.targets[found.running]
        seen = torch.stack([targets.mean(), targets.std(correction=0).clamp(min=1e-8)])
        self.moments.lerp_(seen, _FORGETTING if self.moments[1] > 0 else 1.0)
        mean, deviation = self.moments
        return functional.huber_loss(found.guesses[found.running], (targets - mean) / deviation, delta=3.0)

    def _appraise(self, replay: Replay) -> _Appraisal:
        return replay.once(self, lambda: self._estimate(replay))

    def _estimate(self, replay: Replay) -> _Appraisal:
        guesses = self.network(self._state(replay))[..., 0]
        values = self.moments[0] + self.moments[1] * guesses.detach()
        advantages = advantages_of(payments := self._pays(replay), values, self._discount, _TRACE)
        running = payments.running
        centred = (advantages - advantages.sum() / running.sum()) * running
        return _Appraisal(guesses[:, :-1], advantages + values[:, :-1], centred, running)

    def _state(self, replay: Replay) -> Tensor:
        episodes = replay.episodes
        present = functional.pad(episodes.acting, (0, 0, 0, 1)) | ~episodes.terminated[:, None]
        clock = torch.arange(present.shape[1], dtype=torch.float32) / self._horizon * self._timed
        return torch.cat([*replay.seen.values(), present, clock[:, None].expand(len(present), -1, 1)], 2)


def advantages_of(payments: Payments, values: Tensor, discount: float, trace: float) -> Tensor:
    """Generalised advantage estimates. `values` has one step more than the payments.

    surprise[t] = amounts[t] + discount * values[t + 1] - values[t]
    advantage[t] = surprise[t] + discount * trace * advantage[t + 1]
    """
    amounts, running, ended, ever_after = payments
    is_last = running & ~functional.pad(running[:, 1:], (0, 1))
    following = torch.where(is_last & ended[:, None], ever_after / (1 - discount), values[:, 1:])
    advantages = (amounts + discount * following - values[:, :-1]) * running
    # Each pass doubles the steps that are summed, so long episodes need few.
    reach, decay = 1, discount * trace
    while reach < advantages.shape[1]:
        advantages = advantages + decay * functional.pad(advantages[:, reach:], (0, reach))
        reach, decay = 2 * reach, decay**2
    return advantages
