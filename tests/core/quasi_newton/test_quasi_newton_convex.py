"""Seeded random convex problems against cvxpy, and large ones against their closed forms."""

import cvxpy as cp
import numpy as np
import pytest
import torch

from lagopt import Status, at_least, at_most, equal_to


def reference(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
    return problem.value


def assert_agrees(solution, x, optimum, constraints):
    assert solution.status is Status.CONVERGED
    assert solution.feasible
    assert solution.objective == pytest.approx(optimum, rel=1e-7, abs=1e-7)
    np.testing.assert_allclose(solution.variables, x.value, atol=2e-4)
    for ours, theirs in zip(solution.constraints.values(), constraints, strict=False):
        np.testing.assert_allclose(ours.multiplier, np.squeeze(theirs.dual_value), atol=1e-3, rtol=1e-3)


@pytest.mark.usefixtures("either_algorithm")
@pytest.mark.parametrize("curved", [False, True], ids=["linear", "quadratic"])
@pytest.mark.parametrize("seed", range(4))
def test_linear_constraints_and_bounds(solve, seed, curved):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 14))
    arrays = [rng.normal(size=shape) for shape in [(size, size), size, (2 * size, size), (2, size)]]
    root, linear, sides, planes = arrays
    root *= curved
    inside = rng.uniform(-0.5, 0.5, size)
    floors, levels = sides @ inside - rng.uniform(0.1, 1, 2 * size), planes @ inside

    x = cp.Variable(size)
    constraints = [sides @ x >= floors, planes @ x == levels, x >= -1, x <= 1]
    optimum = reference(cp.sum_squares(root @ x) + 5 * linear @ x, constraints)

    root, linear, sides, planes = map(torch.from_numpy, arrays)
    solution = solve(
        lambda x: (root @ x).square().sum() + 5 * linear @ x,
        [at_least(sides.matmul, torch.tensor(floors)), equal_to(planes.matmul, torch.tensor(levels))],
        rng.normal(size=size),
        (-1.0, 1.0),
    )
    assert_agrees(solution, x, optimum, constraints)


@pytest.mark.usefixtures("either_algorithm")
@pytest.mark.parametrize("seed", range(4))
def test_log_sum_exp_within_balls(solve, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(3, 10))
    slopes, centres = rng.normal(size=(size, size)) + 1, rng.normal(size=(3, size))
    radii = (centres**2).sum(axis=1) + rng.uniform(0.5, 1, 3)

    x = cp.Variable(size)
    constraints = [
        cp.sum_squares(x - centre) <= radius for centre, radius in zip(centres, radii, strict=True)
    ]
    optimum = reference(cp.log_sum_exp(slopes @ x), constraints)

    balls = [
        at_most(lambda x, centre=centre: (x - centre).square().sum(), float(radius))
        for centre, radius in zip(torch.from_numpy(centres), radii, strict=True)
    ]
    solution = solve(lambda x: (torch.from_numpy(slopes) @ x).logsumexp(0), balls, 10 * rng.normal(size=size))
    assert_agrees(solution, x, optimum, constraints)


def test_thousands_of_entries_in_one_constraint(solve):
    target = torch.from_numpy(np.random.default_rng(0).normal(size=(2000, 2)))
    discs = at_most(lambda x: x.square().sum(dim=1), 1.0, name="discs")
    solution = solve(lambda x: (x - target).square().sum(), [discs], torch.zeros_like(target))
    lengths = target.norm(dim=1).clamp(min=1.0)
    assert solution.status is Status.CONVERGED
    assert solution.constraints["discs"].tolerance.max() < 1e-8
    np.testing.assert_allclose(solution.variables, target / lengths[:, None], atol=1e-6)
    np.testing.assert_allclose(solution.constraints["discs"].multiplier, lengths - 1, atol=1e-5)
    assert len(solution.history) < 400


def test_many_variables_with_unlike_curvatures(solve):
    weights = torch.logspace(0, 6, 2000, dtype=torch.float64)
    total = equal_to(torch.sum, 1.0, name="total")
    solution = solve(lambda x: weights @ x.square(), [total], torch.ones_like(weights), max_steps=500)
    assert solution.status is Status.CONVERGED
    np.testing.assert_allclose(solution.variables, 1 / weights / (1 / weights).sum(), atol=1e-8)
    assert solution.constraints["total"].multiplier == pytest.approx(-2 / float((1 / weights).sum()))
