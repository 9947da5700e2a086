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
from ._policy import Policy, network_of

WIDTH = 64
_BATCH = 256


def clone(
    environment: Any,
    demonstrations: Demonstrations | str | PathLike[str],
    *,
    steps: int = 3_000,
    width: int = WIDTH,
    seed: int = 0,
) -> Policy:
    """The policy under which the demonstrated actions are likeliest. No episode is played.

    Args:
        environment: As for `imitate`. Only its spaces are read.
        demonstrations: They, or the path of their file.
        steps: Of gradient descent, on 256 demonstrated steps each.
        width: The units in each of an agent's two hidden layers.
        seed: Fixes the first weights and the batches.
    """
    require_count(steps=steps, width=width)
    with one_thread(), for_training(), EnvironmentRunner(environment) as runner:
        return cloned(ExpertData(demonstrations, runner.spaces), runner.spaces, steps, width, seed)


def cloned(expert_data: ExpertData, spaces: Spaces, steps: int, width: int, seed: int) -> Policy:
    with RandomStream(seed, torch.device("cpu")):
        policy = Policy(spaces, width)
    for agent, acting in zip(spaces.agents, expert_data.acting.T, strict=True):
        network_of(policy, agent).observations.fit(expert_data.observations[agent][acting])
        network_of(policy, agent).actions.fit(expert_data.actions[agent][acting])
    rows = len(expert_data.acting)
    problem = Problem(
        torch.mean,
        model=_NegativeLogLikelihood(policy, expert_data),
        data=_ShuffledRows(rows),
        validation=torch.arange(rows).split(64 * _BATCH),
    )
    with Processes.alone():
        solution = problem.solve(DescentAscent(steps=steps, tolerance=None, check_every=500), seed=seed)
    if solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return policy


class _NegativeLogLikelihood(nn.Module):
    def __init__(self, policy: Policy, expert_data: ExpertData) -> None:
        super().__init__()
        self.policy, self._expert_data = policy, expert_data

    def forward(self, rows: Tensor) -> Tensor:
        expert_data, by_agent = self._expert_data, []
        for agent in self.policy.agents:
            network = network_of(self.policy, agent)
            features = network.observation_features(expert_data.observations[agent][rows])
            by_agent.append(network.log_probability(features, expert_data.actions[agent][rows]))
        return -(torch.stack(by_agent, 1) * expert_data.acting[rows]).sum(1)


class _ShuffledRows:
    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __iter__(self) -> Iterator[Tensor]:
        return iter(torch.randperm(self._rows).tensor_split(max(1, self._rows // _BATCH)))
