import pytest
import torch

from lagopt import Problem
from lagopt._quasi_newton import QuasiNewton, terms


@pytest.fixture(params=["dense", "limited"])
def either_model(request, monkeypatch):
    """Runs a test twice, the second time with its small problem treated as a large one."""
    if request.param == "limited":
        monkeypatch.setattr(terms, "_DENSE_VARIABLES", 0)


@pytest.fixture
def solve():
    def solved(objective, constraints, start, bounds=None, **options):
        if not isinstance(start, torch.Tensor):
            start = torch.tensor(start, dtype=torch.float64)
        problem = Problem(objective, constraints, variables=start, bounds=bounds)
        return problem.solve(QuasiNewton(), **options)

    return solved
