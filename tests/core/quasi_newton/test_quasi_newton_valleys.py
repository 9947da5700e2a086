"""Data that is not centred makes a narrow valley, whose floor is not yet the optimum."""

import pytest
import torch

from lagopt import Status, at_most

T = torch.linspace(0, 1, 50, dtype=torch.float64)
NOISE = 0.1 * torch.randn(50, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("constraints", [[], [at_most(lambda w: w[1], 1e3)]], ids=["free", "with a limit"])
@pytest.mark.parametrize(
    ("inputs", "degree", "dtype"),
    [(2000 + 20 * T, 2, torch.float64), (1.7e9 + 3e7 * T, 1, torch.float32)],
    ids=["a parabola in years", "a line in seconds"],
)
def test_a_regression_on_raw_dates_reaches_its_least_error(solve, inputs, degree, dtype, constraints):
    targets, centred = 3 * T**degree + 5 + NOISE, torch.vander(T, degree + 1)
    least = (centred @ centred.pinverse() @ targets - targets).square().mean().item()
    powers, targets = torch.vander(inputs, degree + 1, increasing=True).to(dtype), targets.to(dtype)
    start = torch.zeros(degree + 1, dtype=dtype)
    solution = solve(lambda w: (powers @ w - targets).square().mean(), constraints, start)
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(least, rel=1e-2)
