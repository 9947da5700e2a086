"""Each way that a minibatch run can fail is called by its name."""

import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR

from lagopt import DescentAscent, Problem, Status, at_least, at_most, equal_to


def solve(objective, constraints=(), start=(0.5, 0.5), bounds=None, **settings):
    problem = Problem(objective, constraints, variables=torch.tensor(start), bounds=bounds)
    return problem.solve(DescentAscent(**settings))


def bowl(x):
    return (x - 2).square().sum()


@pytest.mark.parametrize(("high", "low"), [(1, 1), (1e6, 1e-6), (1e-6, 1e6)])
def test_limits_in_conflict_are_named_at_any_scale(high, low):
    constraints = [
        at_least(lambda x: high * x[0], high, name="high"),
        at_most(lambda x: low * x[0], 0.0, name="low"),
        at_most(lambda x: 1e-3 * x[1], 1e-3, name="active bystander"),
    ]
    solution = solve(bowl, constraints, **({} if high == low else {"steps": 4000, "repairs": 0}))
    assert (solution.status, solution.detail) == (Status.INFEASIBLE, "In conflict: 'high', 'low'.")
    assert not solution.feasible
    assert solution.history.map(abs).max().max() < torch.inf


@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        (lambda x: -x.sum(), {}),
        (lambda x: -x[0].log(), {}),
        (lambda x: 1e5 + 1e4 * x[1].square() - x[0], {}),
        (lambda x: -x.sum(), {"scheduler": lambda optimizer: ExponentialLR(optimizer, 0.9)}),
        (lambda x: -x.square().sum(), {"optimizer": lambda p: torch.optim.SGD(p, 0.1)}),
    ],
    ids=["linear", "logarithmic", "under a large constant", "with dying steps", "overflowing"],
)
def test_an_objective_that_falls_without_end_is_unbounded(objective, settings):
    solution = solve(objective, [at_least(lambda x: x[0], 0.0)], **settings)
    assert solution.status is Status.UNBOUNDED
    assert solution.variables.isfinite().all()


@pytest.mark.parametrize(
    "floor", [{"bounds": (None, 1e6)}, {"constraints": [at_most(torch.sum, 1e6)]}], ids=["bound", "limit"]
)
def test_a_distant_floor_is_neither_unbounded_nor_converged(floor):
    assert solve(lambda x: -x.sum(), steps=200, **floor).status is Status.OUT_OF_STEPS


def test_a_steady_fall_under_a_large_constant_is_not_converged():
    """The equality is soon broken along any ray, so the fall is not shown to be endless."""
    line = equal_to(lambda x: x[0] - 2 * x[1], 0.0)
    solution = solve(lambda x: 1e5 + 1e4 * x[2].square() - x[0], [line], start=(0.5, 0.5, 0.5))
    assert solution.status is Status.OUT_OF_STEPS
    assert "still falling" in solution.message


def test_steps_that_died_away_are_not_convergence():
    solution = solve(lambda x: bowl(x - 100), scheduler=lambda optimizer: ExponentialLR(optimizer, 0.9))
    assert solution.status is Status.OUT_OF_STEPS
    assert "still falling" in solution.message


def nan_gradient_past_one(x):
    return torch.where(x[0] < 1, (1 - x[0]).sqrt(), 0.0)


@pytest.mark.parametrize(
    ("objective", "term", "named"),
    [
        (lambda x: bowl(x) + 0 * (1 - x[0]).sqrt(), torch.sum, ": the objective."),
        (lambda x: bowl(x) + 0 * nan_gradient_past_one(x), torch.sum, ": the gradient of the objective."),
        (bowl, nan_gradient_past_one, ": the gradient of 'term'."),
        (bowl, lambda x: (1 - x[0]).sqrt(), ": 'term'"),
        (bowl, lambda x: x[0] + torch.where(x[0] < 1, 0, torch.inf), ": 'term'."),
    ],
)
def test_the_term_that_is_not_finite_is_named_and_a_good_iterate_returned(objective, term, named):
    constraints = [at_most(torch.mean, 50.0, name="sound"), at_most(term, 50.0, name="term")]
    solution = solve(objective, constraints, check_every=8)
    assert solution.status is Status.NOT_FINITE
    assert named in solution.detail
    assert "sound" not in solution.detail
    assert 0.85 < solution.variables[0] < 1.05
    assert solution.objective == pytest.approx(objective(solution.variables).item())


def test_an_unmet_limit_is_not_answered_with_more_steps_alone():
    solution = solve(bowl, [at_most(lambda x: x @ x, -1.0, name="norm")], steps=20, repairs=0)
    assert solution.status is Status.OUT_OF_STEPS
    assert "'norm' may be out of reach" in solution.message
