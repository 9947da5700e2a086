"""Steps worked out on paper and by Cooper's own optimisers, and guards against the traps of Cooper 1.0.1."""

import copy
import pickle

import cooper
import pytest
import torch
from torch.optim import SGD
from torch.optim.lr_scheduler import ConstantLR

from lagopt import (
    AdaptivePI,
    AugmentedLagrangian,
    DescentAscent,
    DualAscent,
    Multiplier,
    PIControl,
    Problem,
    at_most,
)


class Point(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.tensor([2.0], dtype=torch.float64))

    def forward(self, _):
        return self.x


def square(x):
    return x.square().sum()


def stepped(steps, rule, lr=0.1, constraints=None, **settings):
    """min x^2 with x <= 1, from x = 2 and a multiplier of 1. Returns x and the multipliers."""
    constraints = constraints or [at_most(torch.sum, 1.0, name="a")]

    def run(steps):
        solver = DescentAscent(
            rule=rule,
            optimizer=lambda p: SGD(p, lr),
            scheduler=lambda o: ConstantLR(o, 1.0),
            check_every=steps,
            **settings,
        )
        model = Point()
        run = Problem(square, constraints, model=model, data=[None]).start(
            solver, multipliers={each.name: Multiplier(start=1.0) for each in constraints}
        )
        for _ in range(steps):
            run.step()
        # A result holds each multiplier's mean over the steps.
        means = [torch.as_tensor(each.multiplier, dtype=float) for each in run.finish().constraints.values()]
        return model.x.item(), steps * torch.hstack(means)

    x, sums = run(steps)
    return [x, *(sums - (run(steps - 1)[1] if steps > 1 else 0)).tolist()]


class ByHand(cooper.ConstrainedMinimizationProblem):
    def __init__(self):
        super().__init__()
        multiplier = cooper.multipliers.DenseMultiplier(init=torch.ones(1), dtype=torch.float64)
        self.cap = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self, x):
        return cooper.CMPState(square(x), {self.cap: cooper.ConstraintState(x - 1)})


@pytest.mark.parametrize(
    ("order", "theirs", "base", "on_paper"),
    [
        ("simultaneous", cooper.optim.SimultaneousOptimizer, SGD, [1.5, 1.5]),
        ("alternating", cooper.optim.AlternatingDualPrimalOptimizer, SGD, [1.45, 1.5]),
        (
            "extragradient",
            cooper.optim.ExtrapolationConstrainedOptimizer,
            cooper.optim.ExtraSGD,
            [1.55, 1.25],
        ),
    ],
)
def test_each_order_steps_as_on_paper_and_as_cooper_does(order, theirs, base, on_paper):
    assert stepped(1, DualAscent(0.5), order=order) == pytest.approx(on_paper, abs=1e-12)
    problem, x = ByHand(), Point().x
    optimizer = theirs(problem, base([x], lr=0.1), base(problem.dual_parameters(), lr=0.5, maximize=True))
    for _ in range(12):
        optimizer.roll({"x": x})
    expected = [x.item(), problem.cap.multiplier.weight.item()]
    assert stepped(12, DualAscent(0.5), order=order) == pytest.approx(expected, abs=1e-12)


def test_the_multipliers_wait_for_the_primal_steps():
    found = [stepped(steps, DualAscent(0.5), lr=0.0, primal_steps=3)[1] for steps in (2, 3, 5, 6)]
    assert found == [1.0, 1.5, 1.5, 2.0]


def test_the_augmented_lagrangian_steps_as_on_paper():
    """The slope is 2x + multiplier + penalty * violation = 4 + 1 + 3."""
    assert stepped(1, AugmentedLagrangian(3.0, 0.5), order="simultaneous") == pytest.approx([1.2, 1.5])


def test_the_second_step_of_pi_control_is_the_documented_one():
    """At a steady violation of 1, the multiplier is 1 + t Ki + Kp (1 - smoothing ** t)."""
    found = [stepped(steps, PIControl(0.25, 2.0, 0.5), lr=0.0)[1] for steps in (1, 2, 3)]
    assert found == pytest.approx([2.25, 3.0, 3.5])


def test_a_gain_may_be_a_whole_number():
    assert stepped(5, AdaptivePI(integral=1)) == stepped(5, AdaptivePI(integral=1.0))


def test_nupi_keeps_its_smoothed_error_and_its_gain_where_adaptive_pi_looks():
    """Cooper documents neither place."""
    weight = torch.zeros(1)
    optimizer = PIControl(1.0, 2.0, 0.75).make_optimizer([weight])
    optimizer.param_groups[0]["Ki"].fill_(0.125)
    weight.grad = torch.ones(1)
    optimizer.step()
    assert (optimizer.state[weight]["xi"].item(), weight.item()) == (0.25, 0.625)


def test_every_listed_constraint_and_entry_has_a_float64_multiplier_in_the_stated_order():
    constraints = [
        at_most(lambda x: x * torch.tensor([1.0, 2.0]), 1.0, name="z"),
        at_most(torch.sum, 2 - 1e-10, name="a"),
    ]
    found = stepped(1, DualAscent(1.0), constraints=constraints)[1:]
    assert found == pytest.approx([2.0, 4.0, 1 + 1e-10], abs=1e-14)


def test_a_problem_can_be_copied_and_pickled():
    problem = Problem(square, [at_most(torch.sum, 1.0)], variables=torch.ones(2))
    problem.start(DescentAscent()).step()
    for twin in (copy.deepcopy(problem), pickle.loads(pickle.dumps(problem))):
        assert twin.solve().feasible


def test_a_penalty_of_zero_is_refused():
    with pytest.raises(ValueError, match="above 0"):
        AugmentedLagrangian(penalty=0.0)


def test_the_penalty_does_not_overflow_on_an_infeasible_problem():
    problem = Problem(square, [at_most(square, -1.0)], variables=torch.ones(2))
    solution = problem.solve(DescentAscent(rule=AugmentedLagrangian(), steps=400, repairs=0))
    assert not solution.feasible
    assert solution.history.abs().max().max() < 1e3


def test_lbfgs_is_refused_as_a_step_passes_no_closure():
    with pytest.raises(ValueError, match="first-order optimiser"):
        Problem(square, variables=torch.ones(2)).solve(DescentAscent(optimizer=torch.optim.LBFGS))
