"""The adversary that tells the experts' steps from the learner's, and so pays the learner."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._networks import perceptron
from .._policy import Policy, network_of
from .._shown import Shown
from .critic import Payments
from .experience import Lineup, Output, Replay

_WIDTH = 64
_ROWS = 512
_SMOOTHNESS = 0.1


class Contest(NamedTuple):
    """The discriminator of `watched` tells the play of `learners` from the demonstrations.

    With `rivals` it tells it from their play instead, in which the experts stand in for `learners`.
    """

    watched: Lineup
    learners: Lineup
    rivals: Lineup = ()


class Discriminator(nn.Module):
    """Its log-odds for "expert" are the reward.

    A terminated episode goes on for ever in an absorbing step of zeros, which is scored like any other.
    Otherwise the mere sign of the reward would teach the learner to stay alive, or to end it.
    """

    steps = 1

    def __init__(self, contest: Contest, policy: Policy, shown: Shown) -> None:
        super().__init__()
        self.contest = contest
        self._columns = [policy.agents.index(agent) for agent in contest.watched]
        seen = {agent: network_of(policy, agent).sees(shown.observations[agent]) for agent in contest.watched}
        steps = self._steps(policy, seen, shown.actions, shown.acting)
        self._shown = self._with_absorbing(steps, shown.acting, shown.terminated)
        self.network = perceptron(steps.shape[1], 1, _WIDTH)

    def pays(self, replay: Replay) -> Payments:
        """To the lineup that played: +r to the learners, and -r to their rivals."""
        return replay.once((self, "pays"), lambda: self._payments(replay))

    def loss(self, output: Output, /) -> Tensor:
        rivals = self.contest.rivals
        real = self._rows(output.replays[rivals]) if rivals else self._shown
        fake = self._rows(output.replays[self.contest.learners])
        rows = torch.cat([each[torch.randint(len(each), (_ROWS,))] for each in (real, fake)])
        logits = self.network(rows.requires_grad_())[:, 0]
        loss = functional.softplus(torch.cat([-logits[:_ROWS], logits[_ROWS:]])).mean()
        # A sharp discriminator knows a few demonstrations by heart, and pays the same for all else.
        (slopes,) = torch.autograd.grad(logits.sum(), rows, create_graph=True)
        return loss + _SMOOTHNESS * slopes.square().sum(1).mean()

    @torch.no_grad()
    def _payments(self, replay: Replay) -> Payments:
        episodes, steps = replay.episodes, self._steps_of(replay)
        sign = 1 if replay.lineup == self.contest.learners else -1
        return Payments(
            sign * self.network(steps)[..., 0],
            episodes.acting[..., self._columns].any(2),
            episodes.terminated[:, self._columns].all(1),
            sign * self.network(steps.new_zeros(steps.shape[2]))[0],
        )

    def _rows(self, replay: Replay) -> Tensor:
        return self._with_absorbing(
            self._steps_of(replay), replay.episodes.acting, replay.episodes.terminated
        )

    def _steps_of(self, replay: Replay) -> Tensor:
        seen = {agent: each[:, :-1] for agent, each in replay.seen.items()}
        episodes = replay.episodes
        return replay.once(self, lambda: self._steps(replay.policy, seen, episodes.actions, episodes.acting))

    def _steps(
        self, policy: Policy, seen: Mapping[str, Tensor], actions: Mapping[str, Tensor], acting: Tensor
    ) -> Tensor:
        parts = []
        for agent, column in zip(self.contest.watched, self._columns, strict=True):
            present = acting[..., column, None]
            done = network_of(policy, agent).does(actions[agent])
            parts.append(present * torch.cat([seen[agent], done, present], -1))
        return torch.cat(parts, -1)

    def _with_absorbing(self, steps: Tensor, acting: Tensor, terminated: Tensor) -> Tensor:
        absorbed = int(terminated[:, self._columns].all(1).sum())
        return functional.pad(steps[acting[..., self._columns].any(-1)], (0, 0, 0, absorbed))
