"""Whether training improved on the clone, as far as fresh episodes show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, RandomStream, Status

from ._environments import EnvironmentRunner
from ._expert_data import ExpertData
from ._gail.digest import digest
from ._gail.discriminator import Discriminator
from ._gail.objective import game_of
from ._gail.rollouts import EvaluatedRollout
from ._policy import Policy, actor_of

_STEPS, _ROWS = 300, 256
_KEPT_ROWS, _JUDGED_BATCHES = 2**14, 128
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
        """Whether the clone is as like the demonstrations, or some agents gain by it and none loses."""
        clear = [
            gain
            for agent, gain in self.gains.items()
            if abs(gain) > _STANDARD_ERRORS * self.standard_errors[agent]
        ]
        return self.clone_divergence <= self.divergence or max(clear, default=0) < 0


def compare(
    runner: EnvironmentRunner, expert_data: ExpertData, trained: Policy, clone: Policy, rounds: Sequence[int]
) -> Comparison:
    """`rounds` has the episodes of each round of play.

    Both policies play from the same seeds, so that much of the episodes' luck cancels. Those follow from the
    trained weights, and so are not the seeds of the demonstrations, whose starts would flatter the clone.
    """
    first_seed, divergences, returns = digest(trained.parameters()) + 1, [], []
    for policy in (trained, clone):
        with RandomStream(0, torch.device("cpu")):
            # The clone's scales serve both, as a start of the user's may have others.
            specs = game_of("centralised", runner.spaces, None).specs
            loss = _CrossEntropy([Discriminator(spec, clone, expert_data) for spec in specs])
        totals = []
        for seed, episodes in enumerate(rounds, first_seed):
            with RandomStream(seed, torch.device("cpu")):
                played = runner.play([actor_of(policy, runner.agents)], episodes)
                loss.keep(EvaluatedRollout(clone, runner.agents, played), _KEPT_ROWS // len(rounds))
            totals.append(played.rewards.double().sum(1))
        divergences.append(math.log(2) - loss.minimum())
        returns.append(torch.cat(totals))
    deviations, gains = torch.std_mean(returns[0] - returns[1], 0)
    gain, error = (
        dict(zip(runner.agents, each.tolist(), strict=True))
        for each in (gains, deviations / math.sqrt(sum(rounds)))
    )
    return Comparison(divergences[0], divergences[1], gain, error)


class _CrossEntropy(nn.Module):
    """The discriminators' mean loss, on as many random rows as the batch has."""

    def __init__(self, discriminators: list[Discriminator]) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(discriminators)
        self._played = {each: each.expert_rows[:0] for each in discriminators}

    def keep(self, rollout: EvaluatedRollout, most_rows: int) -> None:
        for each, kept in self._played.items():
            rows = each.rows(rollout)
            self._played[each] = torch.cat([kept, rows[torch.randperm(len(rows))[:most_rows]]])

    def minimum(self) -> float:
        batch, solver = torch.zeros(_ROWS), DescentAscent(steps=_STEPS, tolerance=None, check_every=_STEPS)
        solution = Problem(torch.mean, model=self, data=[batch]).solve(solver, seed=0, progress=False)
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        with RandomStream(1, torch.device("cpu")), torch.no_grad():
            return float(torch.cat([self(batch) for _ in range(_JUDGED_BATCHES)]).mean())

    def forward(self, batch: Tensor) -> Tensor:
        losses = [
            each.cross_entropy(each.expert_rows, rows, len(batch)) for each, rows in self._played.items()
        ]
        return torch.stack(losses).mean(0)
