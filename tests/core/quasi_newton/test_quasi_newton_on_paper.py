"""Problems whose solutions and shadow prices can be worked out by hand."""

import math

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013

from lagopt import Multiplier, Status, at_least, at_most, equal_to

pytestmark = pytest.mark.usefixtures("either_algorithm")


def bowl(x):
    return ((x - 1) ** 2).sum()


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


@pytest.mark.parametrize(
    ("make", "limit", "each", "price"),
    [
        (at_most, 1.0, 0.5, 1.0),
        (at_most, 3.0, 1.0, 0.0),
        (at_least, 3.0, 1.5, 1.0),
        (equal_to, 1.0, 0.5, 1.0),
        (equal_to, 3.0, 1.5, -1.0),
        (at_most, math.inf, 1.0, 0.0),
    ],
)
def test_a_budget_has_its_shadow_price(solve, make, limit, each, price):
    solution = solve(bowl, [make(torch.sum, limit, name="budget")], [0.0, 0.0])
    assert solution.status is Status.CONVERGED
    assert solution.feasible
    assert solution.variables.tolist() == approx([each, each], abs=1e-7)
    assert solution.constraints["budget"].multiplier == approx(price, abs=1e-6)


def test_inequalities_hold_outright_and_the_tolerance_is_tight(solve):
    constraints = [at_most(lambda x: x @ x, 0.3, name="disc"), at_least(lambda x: x[0], 0.5, name="side")]
    disc, side = solve(bowl, constraints, [3.0, -2.0]).constraints.values()
    assert 0.3 - 1e-8 < disc.value <= 0.3
    assert 0.5 <= side.value < 0.5 + 1e-8
    assert 0 < disc.tolerance < 1e-8


def test_no_constraints(solve):
    solution = solve(rosenbrock, [], [-1.2, 1.0])
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == approx([1, 1], abs=1e-6)


def test_hock_schittkowski_71_stays_within_its_bounds(solve):
    def objective(x):
        assert ((x >= 1) & (x <= 5)).all()
        return x[0] * x[3] * x[:3].sum() + x[2]

    constraints = [at_least(torch.prod, 25.0), equal_to(lambda x: x @ x, 40.0)]
    solution = solve(objective, constraints, [1.0, 5.0, 5.0, 1.0], (1.0, 5.0))
    assert solution.status is Status.CONVERGED
    assert solution.objective == approx(17.0140173)
    assert solution.variables[0] == 1


def test_a_matrix_with_a_fixed_entry_and_partly_infinite_limits(solve):
    start = torch.zeros(2, 2, dtype=torch.float64)
    upper = torch.tensor([[0.0, math.inf], [math.inf, math.inf]])
    rows = at_most(lambda x: x.sum(dim=1), torch.tensor([0.5, math.inf]), name="rows")
    solution = solve(bowl, [rows], start, (0.0, upper))
    assert solution.variables.numpy() == approx(np.array([[0, 0.5], [1, 1]]), abs=1e-7)
    assert solution.constraints["rows"].multiplier.tolist() == approx([1, 0], abs=1e-6)
    assert not start.any()


def test_a_constraint_that_is_off_may_be_anything(solve):
    solution = solve(bowl, [at_most(lambda x: (x - 9).sqrt().detach(), math.inf)], [0.0])
    assert solution.status is Status.CONVERGED
    assert solution.feasible


def test_float32_stays_float32(solve):
    weights = torch.ones(3)
    solution = solve(lambda x: weights @ x, [equal_to(lambda x: x @ x, 3.0, name="ball")], torch.eye(3)[0])
    assert solution.status is Status.CONVERGED
    assert solution.variables.dtype is torch.float32
    assert solution.variables.tolist() == approx([-1, -1, -1], abs=1e-3)
    assert solution.constraints["ball"].multiplier == approx(0.5, abs=1e-3)


def test_a_constant_objective_asks_for_any_feasible_point(solve):
    solution = solve(lambda x: 0 * x.sum(), [equal_to(lambda x: x @ x, 4.0, name="circle")], [0.3, 0.2])
    assert solution.status is Status.CONVERGED
    assert solution.constraints["circle"].multiplier == 0


def test_trial_points_outside_the_domain_are_backed_off_from(solve):
    solution = solve(lambda x: (x - 1e-3 * x.log()).sum(), [], [5.0, 2.0])
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == approx([1e-3, 1e-3])


def test_entropy_which_fails_on_its_bounds(solve):
    energy = torch.linspace(0, 8, 10, dtype=torch.float64)
    solution = solve(lambda p: p @ (p.log() + energy), [equal_to(torch.sum, 1.0)], [1.0] * 10, (0.0, None))
    assert solution.status is Status.CONVERGED
    assert solution.variables.numpy() == approx((-energy).softmax(0).numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("objective", "constraint", "start", "bounds", "optimum"),
    [
        (lambda x: x[0] ** 2 + 2 * x[1] ** 2, equal_to(lambda x: x @ x, 1.0), [0.0, 0.0], None, 1.0),
        (lambda x: -x.prod(), at_most(torch.sum, 2.0), [0.0, 0.0], (0.0, None), -1.0),
    ],
    ids=["violation", "objective"],
)
def test_a_start_where_the_gradient_vanishes(solve, objective, constraint, start, bounds, optimum):
    solution = solve(objective, [constraint], start, bounds)
    assert solution.status is Status.CONVERGED
    assert solution.objective == approx(optimum)


class NumpySquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach().numpy()
        return torch.from_numpy(ctx.x**2)

    @staticmethod
    def backward(ctx, seed):
        return torch.from_numpy(2 * ctx.x * seed.numpy())


def test_terms_with_first_derivatives_only(solve):
    solution = solve(torch.sum, [at_most(NumpySquare.apply, 4.0, name="squares")], [0.5] * 6)
    assert solution.variables.tolist() == approx([-2] * 6)
    assert solution.constraints["squares"].multiplier.tolist() == approx([0.25] * 6)


@pytest.mark.parametrize(
    ("setting", "each", "price", "status"),
    [
        (0.5, 0.75, 0.5, Status.NOT_MET),
        (3.0, -0.5, 3.0, Status.CONVERGED),
        (Multiplier(cap=0.5), 0.75, 0.5, Status.INFEASIBLE),
        (Multiplier(floor=2.0), 0.0, 2.0, Status.CONVERGED),
        (Multiplier(start=40.0), 0.5, 1.0, Status.CONVERGED),
    ],
)
def test_multiplier_settings(solve, setting, each, price, status):
    budget = at_most(torch.sum, 1.0, name="budget")
    solution = solve(bowl, [budget], [0.0, 0.0], multipliers={"budget": setting})
    assert solution.status is status
    assert solution.feasible == (status is Status.CONVERGED)
    assert solution.variables.tolist() == approx([each, each], abs=1e-6)
    assert solution.constraints["budget"].multiplier == approx(price)


def test_a_looser_optimality_takes_fewer_steps(solve):
    def quartic(x):
        return ((x - 1) ** 4).sum()

    assert solve(quartic, [], [3.0, -2.0], optimality=1e-3).steps < solve(quartic, [], [3.0, -2.0]).steps
