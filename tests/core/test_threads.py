from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from lagopt import Problem, RandomStream, at_most


def fit(seed):
    with RandomStream(seed, torch.device("cpu")):
        model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1))
        data = torch.randn(64, 3).split(16)
    problem = Problem(
        lambda out: (out - 1).square().mean(), [at_most(torch.mean, 0.5)], model=model, data=data
    )
    return problem.solve(seed=seed, max_steps=150).variables


def test_seeded_runs_in_threads_are_those_in_turn_and_leave_the_global_generator_alone():
    in_turn, before = [fit(1), fit(2)], torch.get_rng_state()
    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(fit, [1, 2]))
    assert all(map(torch.equal, in_turn, together))
    assert torch.equal(before, torch.get_rng_state())
