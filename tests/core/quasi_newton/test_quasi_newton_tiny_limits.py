"""The tolerance of a limit must not dwarf the limit."""

import pytest
import torch

from lagopt import Problem, Status, at_least, at_most, equal_to

TINY = [(torch.float32, 1e-6), (torch.float32, 1e-8), (torch.float64, 1e-12)]


def solve(constraints, dtype, size):
    start = torch.full((2,), size, dtype=dtype)
    return Problem(lambda x: (x / size - 1).square().sum(), constraints, variables=start).solve()


@pytest.mark.parametrize(("dtype", "size"), TINY)
def test_twice_a_tiny_limit_is_not_returned(dtype, size):
    solution = solve([at_most(torch.sum, size)], dtype, size)
    assert solution.feasible
    assert solution.variables.sum() <= 1.001 * size


@pytest.mark.parametrize(("dtype", "size"), TINY)
def test_tiny_limits_in_conflict_are_not_met(dtype, size):
    limits = [at_most(torch.sum, size, name="low"), at_least(torch.sum, 2 * size, name="high")]
    solution = solve(limits, dtype, size)
    assert (solution.status, solution.feasible) == (Status.INFEASIBLE, False)


def test_a_declared_tolerance_may_be_wider_than_the_limit():
    difference = equal_to(lambda x: x[0] - x[1], 1e-6, tolerance=1e-5)
    solution = solve([difference], torch.float32, 1.5)
    assert (solution.status, solution.feasible) == (Status.CONVERGED, True)


def test_a_saved_verdict_with_a_wider_tolerance_is_judged_again(tmp_path, monkeypatch):
    start, path = torch.full((2,), 1e-8), tmp_path / "run.pt"
    problem = Problem(lambda x: (x / 1e-8 - 1).square().sum(), [at_most(torch.sum, 1e-8)], variables=start)
    with monkeypatch.context() as patch:
        patch.setattr("lagopt._quasi_newton.tolerance._SHARE_OF_LIMIT", torch.inf)
        patch.setattr("lagopt._quasi_newton.units._SMALLEST_UNIT", 1.0)
        assert problem.solve(checkpoint=path).feasible
    solution = problem.solve(checkpoint=path)
    assert (solution.status, solution.feasible) == (Status.NOT_MET, False)
