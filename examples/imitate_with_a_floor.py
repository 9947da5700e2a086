"""Imitate a clumsy listener, but do better than it did."""

import torch

from lagopt_imitate import evaluate, imitate, record
from lagopt_imitate.particles import SpeakerListener

task = SpeakerListener()


def clumsy(observations):
    actions = task.expert(observations)
    moves = actions["listener_0"]
    return actions | {"listener_0": moves.where(torch.rand(len(moves)) > 0.6, torch.randint_like(moves, 5))}


result = imitate(task, record(task, clumsy, 200), limits={"return": -13}, rounds=50)
for name, player in {"demonstrations": clumsy, "policy": result.policy}.items():
    print(f"{name}: a return of {evaluate(task, player, 2000)['return'].mean():.1f}")
print(result.solution)
