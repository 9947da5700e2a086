import math
from dataclasses import replace

import pytest
import torch

from lagopt import Problem, QuasiNewton, at_most


@pytest.fixture(params=["dense", "limited memory"])
def either_algorithm(request):
    """Runs a test twice. The second time it gives a constraint that is off, but makes any problem large."""
    if request.param == "dense":
        return []
    return [at_most(lambda x: x.new_zeros(1001), math.inf, name="padding")]


@pytest.fixture
def solve(request):
    """Adds the padding if the test uses `either_algorithm`, and leaves it out of the results."""
    padded = "either_algorithm" in request.fixturenames
    padding = request.getfixturevalue("either_algorithm") if padded else []

    def solved(objective, constraints, start, bounds=None, optimality=None, **options):
        if not isinstance(start, torch.Tensor):
            start = torch.tensor(start, dtype=torch.float64)
        problem = Problem(objective, [*constraints, *padding], variables=start, bounds=bounds)
        solution = problem.solve(QuasiNewton(optimality), **options)
        results = {name: each for name, each in solution.constraints.items() if name != "padding"}
        return replace(solution, constraints=results)

    return solved
