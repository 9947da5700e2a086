"""A start of zeros is stationary, or leads along a symmetry to a point that is, and is no minimum."""

import pytest
import torch

from lagopt import Status, at_most, equal_to

BOX, POSITIVE = (-1.0, 1.0), (0.0, 1.0)
SHARES = [equal_to(lambda x: x[0] + x[1], 1.0)]
# The objective, the constraints, the number of variables, their bounds, and the minimum.
SADDLES = {
    "x y": (lambda x: x[0] * x[1], [], 2, BOX, -1),
    "-x y": (lambda x: -x[0] * x[1], [], 2, BOX, -1),
    "a maximum": (lambda x: -x.square().sum(), [], 3, BOX, -3),
    "third order": (torch.prod, [], 3, BOX, -1),
    "among steep variables": (lambda x: 100 * x[1:].square().sum() - x[0] ** 2, [], 10, BOX, -1),
    "while another moves": (lambda x: x[0] * x[1] + 100 * (x[2] - 0.5) ** 2, [], 3, BOX, -1),
    "in a corner": (lambda x: x.square().sum() - 3 * x[0] * x[1], [], 6, POSITIVE, -1),
    "in lockstep": (lambda x: x[0] * x[1] + 5 * x[2:].square().sum(), SHARES, 6, POSITIVE, 0),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("name", SADDLES)
def test_a_saddle_is_left(solve, either_algorithm, name, dtype):
    objective, constraints, size, bounds, least = SADDLES[name]
    solution = solve(objective, constraints, torch.zeros(size, dtype=dtype), bounds)
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(least, abs=1e-4)


def test_a_saddle_among_many_variables_is_left(solve):
    budget = at_most(lambda x: x[2:].sum(), 0.0)
    solution = solve(lambda x: x[0] * x[1] + (x[2:] - 0.5).square().sum(), [budget], [0.0] * 602, BOX)
    assert solution.objective == pytest.approx(600 / 4 - 1)


def test_negative_curvature_that_leads_out_of_bounds_is_no_reason_to_leave(solve):
    solution = solve(lambda x: x[0] * x[1], [], [0.0, 0.0], POSITIVE)
    assert (solution.status, solution.steps, solution.variables.tolist()) == (Status.CONVERGED, 1, [0, 0])
