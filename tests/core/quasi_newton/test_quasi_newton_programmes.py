"""Where SQP must be quick: linear and quadratic programmes, what looks like them, and curved limits."""

import numpy as np
import pytest
import scipy.optimize
import torch

from lagopt import Problem, Status, at_least, at_most, equal_to


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.float64)


@pytest.mark.parametrize("units", [1.0, 1e6])
def test_a_large_linear_programme_takes_a_few_steps(solve, units):
    planes, cost = normal(30, 450), normal(450, seed=1).abs()
    levels = units * planes @ normal(450, seed=2).abs()
    theirs = scipy.optimize.linprog(cost.numpy(), A_eq=planes.numpy(), b_eq=levels.numpy())
    constraints = [equal_to(planes.matmul, levels, name="planes"), at_most(torch.sum, torch.inf, name="off")]
    solution = solve(cost.dot, constraints, zeros(450), (0.0, None), max_steps=5)
    assert solution.status is Status.CONVERGED
    np.testing.assert_allclose(solution.variables, theirs.x, atol=1e-7 * units)
    np.testing.assert_allclose(solution.constraints["planes"].multiplier, -theirs.eqlin.marginals, atol=1e-8)
    assert solution.constraints["off"].multiplier == 0


def test_a_degenerate_vertex_with_a_redundant_equality(solve):
    cost = normal(9, 9)
    sums = [equal_to(lambda x: x.sum(0), 1.0), equal_to(lambda x: x.sum(1), 1.0)]
    solution = solve(lambda x: (cost * x).sum(), sums, zeros(9, 9), (0.0, None), max_steps=5)
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(float(cost[scipy.optimize.linear_sum_assignment(cost)].sum()))


def isotonic(size):
    points = torch.linspace(0, 3, size) + normal(size)
    rising = at_least(torch.diff, 0.0)
    return points, Problem(lambda x: (x - points).square().sum(), [rising], variables=zeros(size))


def test_a_large_quadratic_programme_takes_a_few_steps():
    points, problem = isotonic(450)
    solution = problem.solve(max_steps=5)
    assert solution.status is Status.CONVERGED
    np.testing.assert_allclose(solution.variables, scipy.optimize.isotonic_regression(points).x, atol=1e-8)


def test_a_quadratic_programme_resumes(tmp_path):
    problem = isotonic(30)[1]
    assert problem.start(checkpoint=tmp_path / "run.pt", checkpoint_every=1).step()
    resumed, unbroken = problem.solve(checkpoint=tmp_path / "run.pt"), problem.solve()
    assert (resumed.status, resumed.steps) == (Status.CONVERGED, unbroken.steps)
    assert torch.equal(resumed.variables, unbroken.variables)


@pytest.mark.parametrize(
    ("constraints", "status"),
    [
        ([at_least(torch.sum, 2.0), at_most(torch.mean, 0.01)], Status.INFEASIBLE),
        ([at_least(torch.sum, 2.0)], Status.UNBOUNDED),
    ],
)
def test_a_linear_programme_with_no_solution(solve, constraints, status):
    assert solve(normal(25).dot, constraints, zeros(25), (0.0, None)).status is status


class NumpySquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach().numpy()
        return torch.from_numpy(ctx.x**2)

    @staticmethod
    def backward(ctx, seed):
        return torch.from_numpy(2 * ctx.x * seed.detach().numpy())


@pytest.mark.parametrize(
    ("objective", "optimum"),
    [
        (lambda x: (x.square() + 9 * NumpySquare.apply(x) - 10 * x).sum(), -2.5 * 25),
        (lambda x: (100 * (x - 0.5).relu().square() - 20 * x).sum(), -11.0 * 25),
        (lambda x: -x.square().sum(), -25.0),
    ],
    ids=["autograd misses curvature", "linear only near the start", "concave"],
)
def test_what_only_looks_like_a_convex_programme(solve, objective, optimum):
    solution = solve(objective, [at_most(torch.sum, 30.0)], zeros(25), (-1.0, 1.0))
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(optimum)


def test_opposite_inequalities_do_not_inflate_each_others_multipliers(solve):
    sides = [at_most(torch.sum, 3.0, name="cap"), at_least(torch.sum, 3.0, name="floor")]
    solution = solve(lambda x: (x - 3).pow(4).sum(), sides, [1.5, -0.3, -2.2])
    assert solution.status is Status.CONVERGED
    assert [each.multiplier for each in solution.constraints.values()] == pytest.approx([32, 0], abs=1e-4)


def test_an_eigenvector_from_far_outside_the_sphere(solve):
    matrix = normal(40, 40) + normal(40, 40).T
    sphere = equal_to(lambda x: x @ x, 1.0)
    solution = solve(lambda x: x @ matrix @ x, [sphere], normal(40, seed=1), max_steps=120)
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(float(torch.linalg.eigvalsh(matrix)[0]))


def test_a_small_smooth_problem_takes_few_evaluations(solve):
    calls = []

    def objective(x):
        calls.append(x)
        return x[0] * x[3] * x[:3].sum() + x[2]

    constraints = [at_least(torch.prod, 25.0), equal_to(lambda x: x @ x, 40.0)]
    assert solve(objective, constraints, [1.0, 5.0, 5.0, 1.0], (1.0, 5.0)).status is Status.CONVERGED
    assert len(calls) <= 12
