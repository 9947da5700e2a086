"""The adversary that tells the experts' steps from the learner's, and so gives the learner's reward."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._expert_data import ExpertData
from .._networks import mlp
from .._policy import Policy
from .critic import Rewards
from .features import Features, features_of
from .rollouts import AgentGroup, EvaluatedRollout, Output

_WIDTH = 64
_ROWS = 128
_DROPOUT = 0.3
_REPLAYED_ROWS = 2**14


class DiscriminatorSpec(NamedTuple):
    """What one discriminator sees, and which two kinds of rollout it tells apart.

    Attributes:
        views: For each reward that it gives, the agents whose observations and actions it sees. All views
            have the same spaces, and share its weights.
        learners: The group that the policy plays in the rollouts labelled "learner".
        opponents: In zero-sum training, the group that it plays in the rollouts labelled "expert". If it is
            empty, the demonstrations have that label.
    """

    views: tuple[AgentGroup, ...]
    learners: AgentGroup
    opponents: AgentGroup = ()


class Discriminator(nn.Module):
    """Its log-odds for "expert" are the reward.

    It sees a random part of each step's features. Given all, it learns the demonstrations by heart, and its
    reward says nothing of other episodes.

    A terminated episode goes on for ever in an absorbing step of zeros, which is scored like any other.
    Otherwise the mere sign of the reward would teach the learner to stay alive, or to end it.
    """

    steps = 1

    def __init__(self, spec: DiscriminatorSpec, policy: Policy, expert_data: ExpertData) -> None:
        super().__init__()
        self.spec = spec
        self._columns = torch.tensor([[policy.agents.index(agent) for agent in view] for view in spec.views])
        features = features_of(policy, expert_data.observations, expert_data.actions, axes=1)
        steps = self._steps(features, expert_data.acting)
        self._dropped = steps.shape[-1] - sum(self._columns.shape)
        self._absorbing = functional.pad(_one_hots(len(spec.views)), (steps.shape[-1] - len(spec.views), 0))
        self.expert_rows = self._with_absorbing(steps, expert_data.acting, expert_data.terminated)
        self.network = mlp(steps.shape[-1], 1, _WIDTH)
        self._replays = nn.ModuleDict({"learners": _Replay(), "opponents": _Replay()})

    def rewards(self, rollout: EvaluatedRollout, features: Features) -> Rewards:
        """For the group that the policy played: +r to the learners, and -r to their opponents.

        `features` are those of the rollout's steps. The amounts have a gradient in them.
        """
        acting, terminated = rollout.episodes.acting, rollout.episodes.terminated
        sign = 1 if rollout.group == self.spec.learners else -1
        running = acting[..., self._columns].any(-1).movedim(2, 0)
        return Rewards(
            sign * self.log_odds(self._steps(features, acting)).movedim(2, 0) * running,
            running,
            terminated[:, self._columns].all(-1).T,
            sign * self.log_odds(self._absorbing).detach(),
        )

    def loss(self, output: Output, /) -> Tensor:
        real = self._replayed(output, "opponents") if self.spec.opponents else self.expert_rows
        return self.cross_entropy(real, self._replayed(output, "learners"), _ROWS).mean()

    def cross_entropy(self, real: Tensor, fake: Tensor, count: int) -> Tensor:
        """For each of this many random pairs of a real row and a fake one."""
        logits = self.log_odds(torch.cat([each[torch.randint(len(each), (count,))] for each in (real, fake)]))
        return (functional.softplus(-logits[:count]) + functional.softplus(logits[count:])) / 2

    def log_odds(self, rows: Tensor) -> Tensor:
        kept = torch.rand(rows.shape, dtype=torch.float32) >= _DROPOUT
        kept[..., self._dropped :] = True
        found: Tensor = self.network(rows * kept)[..., 0]
        return found

    def rows(self, rollout: EvaluatedRollout) -> Tensor:
        """A row for each step and view, and for each termination."""
        acting, terminated = rollout.episodes.acting, rollout.episodes.terminated
        return self._with_absorbing(self._steps(rollout.step_features, acting), acting, terminated)

    def _replayed(self, output: Output, side: str) -> Tensor:
        rows: Tensor = self._replays[side](self.rows(output.rollouts[getattr(self.spec, side)]))
        return rows

    def _steps(self, features: Features, acting: Tensor) -> Tensor:
        """Each view's features, then which of its agents act, then which view it is."""
        present = acting[..., self._columns]
        views = [
            torch.cat(
                [part[agent] * flag for agent, flag in zip(view, flags, strict=True) for part in features], -1
            )
            for view, flags in zip(self.spec.views, present[..., None].movedim((-3, -2), (0, 1)), strict=True)
        ]
        which = _one_hots(len(views)).expand(*present.shape[:-1], -1)
        return torch.cat([torch.stack(views, -2), present, which], -1)

    def _with_absorbing(self, steps: Tensor, acting: Tensor, terminated: Tensor) -> Tensor:
        absorbed = terminated[:, self._columns].all(-1).nonzero()[:, 1]
        return torch.cat([steps[acting[..., self._columns].any(-1)], self._absorbing[absorbed]])


class _Replay(nn.Module):
    """A uniform sample of all rows so far. With the latest alone, the two players go round in circles."""

    def __init__(self) -> None:
        super().__init__()
        self._rows, self._seen = torch.zeros(0), 0

    def forward(self, rows: Tensor) -> Tensor:
        self._seen += len(rows)
        if len(self._rows) < _REPLAYED_ROWS:
            self._rows = torch.cat([self._rows, rows]) if len(self._rows) else rows
        else:
            places = torch.randint(self._seen, (len(rows),))
            taken = places < len(self._rows)
            self._rows[places[taken]] = rows[taken]
        return self._rows

    def get_extra_state(self) -> dict[str, Any]:
        """The rows are no buffer, as the solver would copy one at every step."""
        return {"rows": self._rows, "seen": self._seen}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._rows, self._seen = state["rows"], state["seen"]


def _one_hots(count: int) -> Tensor:
    return torch.eye(count, dtype=torch.float32)
