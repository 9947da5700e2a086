"""The minibatch solver on problems whose optimum and multipliers are known on paper."""

import pytest
import torch
from torch import nn

from lagopt import (
    AdaptivePI,
    AugmentedLagrangian,
    DescentAscent,
    DualAscent,
    Multiplier,
    PIControl,
    Problem,
    Status,
    at_least,
    at_most,
    equal_to,
)

START = torch.zeros(2, dtype=torch.float64)


def distance(x):
    return ((x - 1) ** 2).sum()


def solve(constraints, solver=None, **options):
    return Problem(distance, constraints, variables=START).solve(solver or DescentAscent(), **options)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(4))

    def forward(self, batch):
        return batch[0] @ self.weights, batch[1]


@pytest.mark.parametrize("rule", [AdaptivePI(), DualAscent(), PIControl(), AugmentedLagrangian()], ids=repr)
def test_every_rule_finds_the_optimum_and_its_multiplier(rule):
    solution = solve([at_most(torch.sum, 1.0, name="budget")], DescentAscent(rule=rule))
    assert solution.status is Status.CONVERGED
    assert solution.variables.sum() <= 1
    assert solution.variables.tolist() == pytest.approx([0.5, 0.5], abs=0.01)
    assert solution.constraints["budget"].multiplier == pytest.approx(1.0, rel=0.05)
    assert solution.variables.dtype == torch.float64


@pytest.mark.parametrize(
    "settings", [{"order": "simultaneous"}, {"order": "extragradient"}, {"primal_steps": 3}]
)
def test_every_order_of_updates_finds_the_optimum(settings):
    solution = solve([at_least(torch.sum, 3.0, name="floor")], DescentAscent(**settings))
    assert solution.feasible
    assert solution.variables.tolist() == pytest.approx([1.5, 1.5], abs=0.02)
    assert solution.constraints["floor"].multiplier == pytest.approx(1.0, rel=0.1)


def test_an_equality_that_pushes_upwards_has_a_negative_multiplier():
    result = solve([equal_to(torch.sum, 3.0, name="total")]).constraints["total"]
    assert result.met
    assert result.value == pytest.approx(3.0, abs=3e-3)
    assert result.multiplier == pytest.approx(-1.0, rel=0.05)


def test_a_vector_limit_gives_each_entry_its_own_multiplier_and_infinity_switches_one_off():
    limits = torch.tensor([0.25, 2.0, torch.inf])
    problem = Problem(distance, [at_most(lambda x: x, limits, name="caps")], variables=torch.zeros(3))
    solution = problem.solve(DescentAscent())
    assert solution.variables.tolist() == pytest.approx([0.25, 1.0, 1.0], abs=0.01)
    assert solution.constraints["caps"].multiplier.tolist() == [pytest.approx(1.5, rel=0.1), 0.0, 0.0]


@pytest.mark.parametrize("limit", [1e4, 10.0, 0.002])
def test_the_default_needs_no_tuning_whatever_the_units_of_the_limit(limit):
    """With white inputs, min |w - 1|^2 subject to |w|^2 <= 1 has w = 1/2 and the multiplier 1."""
    x = torch.randn(2048, 4, generator=torch.Generator().manual_seed(0))
    x = torch.linalg.qr(x)[0] * len(x) ** 0.5
    problem = Problem(
        lambda out: ((out[0] - out[1]) ** 2).mean(),
        [at_most(lambda out: limit * (out[0] ** 2).mean(), limit, name="power")],
        model=Regression(),
        data=list(zip(x.split(64), x.sum(1).split(64), strict=True)),
    )
    solution = problem.solve()
    result = solution.constraints["power"]
    assert 0.97 * limit <= result.value <= limit
    assert result.multiplier * limit == pytest.approx(1.0, rel=0.2)
    assert solution.history["power_multiplier"].max() * limit < max(4, 1.01 * limit / max(1, limit)), (
        "wound up"
    )


def test_a_slack_limit_ends_with_its_multiplier_at_the_floor():
    solution = solve([at_most(torch.sum, 3.0, name="slack")], multipliers={"slack": Multiplier(floor=0.01)})
    assert solution.constraints["slack"].multiplier == pytest.approx(0.01)


def test_a_fixed_multiplier_gives_the_penalised_optimum_and_an_honest_verdict():
    solution = solve([at_most(torch.sum, 1.0, name="budget")], multipliers={"budget": 0.5})
    assert solution.variables.tolist() == pytest.approx([0.75, 0.75], abs=0.01)
    assert solution.constraints["budget"].multiplier == 0.5
    assert not solution.feasible
    assert solution.status is Status.NOT_MET


def test_limits_in_conflict_are_named_and_the_multipliers_stop_at_their_cap():
    constraints = [
        at_least(lambda x: x[0], 1.0, name="high"),
        at_most(lambda x: x[0], 0.0, name="low"),
        at_most(lambda x: x[1], 5.0, name="bystander"),
    ]
    solution = solve(constraints, multipliers={"high": Multiplier(cap=50), "low": Multiplier(cap=50)})
    assert not solution.feasible
    assert solution.status is Status.INFEASIBLE
    assert solution.detail == "In conflict: 'high', 'low'."
    assert solution.history["high_multiplier"].max() <= 50


def test_bounds_hold_and_the_start_is_not_changed():
    start = torch.zeros(2)
    solution = Problem(distance, variables=start, bounds=(None, torch.tensor([0.25, torch.inf]))).solve(
        DescentAscent(steps=600)
    )
    assert solution.variables.tolist() == pytest.approx([0.25, 1.0], abs=1e-3)
    assert not start.any()
