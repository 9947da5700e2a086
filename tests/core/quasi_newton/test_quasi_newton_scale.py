"""Neither the units of a term nor the start may change the answer or the verdict."""

import math

import pytest
import torch

from lagopt import Status, at_least, at_most, equal_to

pytestmark = pytest.mark.usefixtures("either_algorithm")
SCALES = [(1e6, 1.0), (1e-6, 1.0), (1.0, 1e6), (1.0, 1e-6), (1e6, 1e-6)]


@pytest.mark.parametrize(("a", "b"), SCALES)
def test_scaling_changes_only_the_multipliers(solve, a, b):
    constraints = [
        at_most(lambda x: b * (x @ x), b * 3.0, name="ball"),
        equal_to(lambda x: x[2] - 1, 0.0, name="plane"),
    ]
    solution = solve(lambda x: a * x.sum(), constraints, [2.0, 0.0, 0.0])
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx([-1, -1, 1])
    assert solution.constraints["ball"].multiplier * b / a == pytest.approx(0.5)
    assert solution.constraints["plane"].multiplier / a == pytest.approx(-2)
    assert solution.constraints["ball"].tolerance / b < 1e-8


@pytest.mark.parametrize(("a", "b"), SCALES)
def test_a_conflict_is_one_at_any_scale(solve, a, b):
    constraints = [at_least(lambda x: b * x, b), at_most(lambda x: x, 0.0)]
    solution = solve(lambda x: a * (x @ x), constraints, [3.0])
    assert solution.status is Status.INFEASIBLE
    assert not solution.feasible
    assert solution.variables.item() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("low", "high", "start"),
    [
        (at_least(lambda x: x[0], 1e-7), at_most(lambda x: x[0], 0.0), [1e8, 0.0]),
        (at_least(lambda x: x[0] - x[1], 1e-4), at_most(lambda x: x[0] - x[1], 0.0), [1e7, 1e7]),
        (at_least(lambda x: x[0], 1e-6), at_most(lambda x: x[0].exp(), 1.0), [30.0, 0.0]),
        (at_least(lambda x: x[0], 1e6 + 1e-4), at_most(lambda x: x[0], 1e6), [0.0, 0.0]),
    ],
    ids=["far start", "stays far", "steep start", "large limit"],
)
def test_nothing_hides_a_small_conflict(solve, low, high, start):
    solution = solve(lambda x: 0 * x.sum(), [low, high], start)
    assert solution.status is Status.INFEASIBLE
    assert not solution.feasible


@pytest.mark.parametrize(
    ("objective", "constraints", "start", "answer"),
    [
        (lambda x: x.cosh().sum(), [at_least(torch.sum, 1.0)], [40.0, -3.0], [0.5, 0.5]),
        (lambda x: -x[0], [at_most(torch.exp, 2.0)], [30.0], [math.log(2)]),
        (lambda x: 1e12 * x[0] ** 2 + (x[1] - 5) ** 2, [], [1.0, 1.0], [0.0, 5.0]),
        (lambda x: 1e9 * x[0] + (x[1] - 5) ** 2, [at_least(lambda x: x[0], 0.0)], [1.0, 1.0], [0.0, 5.0]),
        (lambda x: 1e9 + (x - 2).square().sum(), [at_most(torch.sum, 1.0)], [0.0, 3.0], [0.5, 0.5]),
        (lambda x: x @ x, [at_least(lambda x: x[0], 1e6)], [0.0, 0.0], [1e6, 0.0]),
        (lambda x: -x[0], [at_most(lambda x: x, 1e13)], [0.0], [1e13]),
    ],
    ids=["steep objective", "steep limit", "steep variable", "dear limit", "offset", "far limit", "far cap"],
)
def test_nothing_ends_the_search_early(solve, objective, constraints, start, answer):
    solution = solve(objective, constraints, start)
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx(answer, rel=1e-6, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_steep_gradient_next_to_zero_hides_no_violation(solve, dtype):
    assert not solve(torch.sum, [at_most(torch.sqrt, -1e-3)], torch.ones(1, dtype=dtype)).feasible


def test_a_declared_tolerance_decides_the_verdict(solve):
    sides = [
        at_least(lambda x: x, 1e-3, tolerance=0.01, name="low"),
        at_most(lambda x: x, 0.0, tolerance=0.01),
    ]
    solution = solve(lambda x: x @ x, sides, [1.0])
    assert solution.feasible
    assert solution.constraints["low"].tolerance == 0.01


@pytest.mark.parametrize("tolerance", [0.0, 0.1])
def test_a_declared_tolerance_does_not_move_the_limit(solve, tolerance):
    solution = solve(lambda x: -x[0], [at_most(lambda x: x, 0.3, tolerance=tolerance)], [0.0])
    assert solution.status is Status.CONVERGED
    assert 0.3 - 1e-8 < solution.variables.item() <= 0.3
