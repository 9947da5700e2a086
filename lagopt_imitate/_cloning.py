"""Behaviour cloning: make the demonstrated actions likely."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, Processes, RandomStream, Status
from lagopt.threads import one_thread

from ._demonstrations import Demonstrations
from ._environments import EnvironmentRunner, Spaces
from ._evaluation import require_count
from ._expert_data import ExpertData
from ._networks import for_training
from ._policy import Architecture, Policy, kinds_of

_STEPS, _WIDTH, _DEPTH = 3_000, 64, 3
_WEIGHT_DECAY = 0.1
_BATCH = 256


def clone(
    environment: Any,
    demonstrations: Demonstrations | str | PathLike[str],
    *,
    steps: int = _STEPS,
    width: int = _WIDTH,
    seed: int = 0,
) -> Policy:
    """The policy under which the demonstrated actions are likeliest. No episode is played.

    Args:
        environment: As for `imitate`. Only its spaces are read.
        demonstrations: They, or the path of their file.
        steps: Of gradient descent, on 256 demonstrated steps each.
        width: The units in each of a network's three hidden layers.
        seed: Fixes the first weights and the batches.
    """
    require_count(steps=steps, width=width)
    with one_thread(), for_training(), EnvironmentRunner(environment) as runner:
        return cloned(ExpertData(demonstrations, runner.spaces), runner.spaces, seed, steps, width)


def cloned(
    expert_data: ExpertData, spaces: Spaces, seed: int, steps: int | None = None, width: int = _WIDTH
) -> Policy:
    with RandomStream(seed, torch.device("cpu")):
        policy = Policy(spaces, Architecture(width, _DEPTH, spaces.kinds))
    for kind in kinds_of(policy, spaces.agents):
        acting = expert_data.acting[:, [spaces.agents.index(agent) for agent in kind.agents]]
        kind.network.observations.fit(kind.stack(expert_data.observations, 1)[acting])
        kind.network.actions.fit(kind.stack(expert_data.actions, 1)[acting])
    rows = len(expert_data.acting)
    problem = Problem(
        torch.mean,
        model=_NegativeLogLikelihood(policy, expert_data),
        data=_ShuffledRows(rows),
        validation=torch.arange(rows).split(64 * _BATCH),
    )
    with Processes.alone():
        solver = DescentAscent(
            steps=steps or _STEPS, weight_decay=_WEIGHT_DECAY, tolerance=None, check_every=500
        )
        solution = problem.solve(solver, seed=seed)
    if solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return policy


def negative_log_likelihood(policy: Policy, expert_data: ExpertData, rows: Tensor) -> Tensor:
    """Of the agents' actions at each of these demonstrated steps."""
    total = torch.zeros(len(rows), dtype=torch.float32)
    for kind in kinds_of(policy, policy.agents):
        observations, actions = (
            kind.stack({agent: part[agent][rows] for agent in kind.agents}, 1)
            for part in (expert_data.observations, expert_data.actions)
        )
        features = kind.network.observation_features(observations)
        acting = expert_data.acting[rows][:, [policy.agents.index(agent) for agent in kind.agents]]
        total = total - (kind.network.log_probability(features, actions, kind.members) * acting).sum(1)
    return total


class _NegativeLogLikelihood(nn.Module):
    def __init__(self, policy: Policy, expert_data: ExpertData) -> None:
        super().__init__()
        self.policy, self._expert_data = policy, expert_data

    def forward(self, rows: Tensor) -> Tensor:
        return negative_log_likelihood(self.policy, self._expert_data, rows)


class _ShuffledRows:
    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __iter__(self) -> Iterator[Tensor]:
        return iter(torch.randperm(self._rows).tensor_split(max(1, self._rows // _BATCH)))
