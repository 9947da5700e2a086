"""Imitate a clumsy listener, but do better than it did."""

import torch

from lagopt_imitate import evaluate, imitate, record
from lagopt_imitate.particles import SpeakerListener

task = SpeakerListener()


def clumsy(observations: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    actions = task.expert(observations)
    moves = actions["listener_0"]
    return actions | {"listener_0": moves.where(torch.rand(len(moves)) > 0.6, torch.randint_like(moves, 5))}


result = imitate(task, record(task, clumsy, 200), limits={"return": -13}, rounds=50)
print(f"demonstrations: a return of {evaluate(task, clumsy, 2000)['return'].mean():.1f}")
print(f"policy: a return of {evaluate(task, result.policy, 2000)['return'].mean():.1f}")
print(result.solution)
