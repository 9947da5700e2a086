"""Whether training improved on the clone, as far as fresh episodes show."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, RandomStream

from ._environments import EnvironmentRunner, Episodes
from ._expert_data import ExpertData
from ._gail.discriminator import Discriminator
from ._gail.objective import game_of
from ._gail.rollouts import EvaluatedRollout
from ._policy import Policy, actor_of

_STEPS, _ROWS = 300, 256
_JUDGED_ROWS = 2**15
_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class Comparison:
    """The trained policy beside the converged clone, on fresh episodes in which each plays all agents.

    Attributes:
        divergence: How well new discriminators tell the trained policy's steps from the demonstrated ones:
            their estimate of the Jensen-Shannon divergence, from 0 to ln 2 nats.
        clone_divergence: The same for the clone.
        gains: By agent, its mean return under the trained policy, less that under the clone.
        standard_errors: Of those gains.
    """

    divergence: float
    clone_divergence: float
    gains: dict[str, float]
    standard_errors: dict[str, float]

    @property
    def favours_clone(self) -> bool:
        """Whether the clone is at least as like the demonstrations, or every agent earns clearly more."""
        losses = (
            gain < -_STANDARD_ERRORS * self.standard_errors[agent] for agent, gain in self.gains.items()
        )
        return self.clone_divergence <= self.divergence or all(losses)


def compare(
    runner: EnvironmentRunner, expert_data: ExpertData, trained: Policy, clone: Policy, episodes: int
) -> Comparison:
    """Both play from the same seed, so that much of the episodes' luck cancels."""
    divergences, returns = [], []
    for policy in (trained, clone):
        with RandomStream(0, torch.device("cpu")):
            played = runner.play([actor_of(policy, runner.agents)], episodes)
        # The clone's scales serve both, as a start of the user's may have others.
        divergences.append(_divergence(runner, expert_data, played, clone))
        returns.append(played.rewards.double().sum(1))
    deviations, gains = torch.std_mean(returns[0] - returns[1], 0)
    gain, error = (
        dict(zip(runner.agents, each.tolist(), strict=True))
        for each in (gains, deviations / math.sqrt(episodes))
    )
    return Comparison(divergences[0], divergences[1], gain, error)


def _divergence(
    runner: EnvironmentRunner, expert_data: ExpertData, played: Episodes, scales: Policy
) -> float:
    with RandomStream(0, torch.device("cpu")):
        specs = game_of("centralised", runner.spaces, None).specs
        loss = _CrossEntropy(
            [Discriminator(spec, scales, expert_data) for spec in specs],
            EvaluatedRollout(scales, runner.agents, played),
        )
    problem = Problem(
        torch.mean, model=loss, data=[torch.zeros(_ROWS)], validation=[torch.zeros(_JUDGED_ROWS)]
    )
    solution = problem.solve(
        DescentAscent(steps=_STEPS, tolerance=None, check_every=_STEPS), seed=0, progress=False
    )
    return math.log(2) - solution.objective


class _CrossEntropy(nn.Module):
    """The discriminators' mean loss, on as many random rows as the batch has."""

    def __init__(self, discriminators: list[Discriminator], rollout: EvaluatedRollout) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(discriminators)
        self._pairs = [(each, each.rows(rollout)) for each in discriminators]

    def forward(self, batch: Tensor) -> Tensor:
        losses = [each.cross_entropy(each.expert_rows, rows, len(batch)) for each, rows in self._pairs]
        return torch.stack(losses).mean(0)
