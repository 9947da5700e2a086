"""Every way to end, and the mistakes that are named before the first step."""

import itertools
import math

import pytest
import torch

from lagopt import Estimate, Multiplier, Problem, QuasiNewton, Sense, Status, at_least, at_most, equal_to

both = pytest.mark.usefixtures("either_algorithm")


def bowl(x):
    return ((x - 1) ** 2).sum()


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


@both
def test_a_conflict_names_no_bystanders(solve):
    constraints = [
        at_least(lambda x: x[0], 1.0, name="high"),
        at_most(lambda x: x[0], 0.0, name="low"),
        at_least(lambda x: x[1], 3.0, name="binding"),
        equal_to(torch.sum, 9.0, name="total"),
    ]
    solution = solve(bowl, constraints, [0.0, 0.0, 0.0])
    assert solution.status is Status.INFEASIBLE
    assert solution.detail == "In conflict: 'high', 'low'."
    assert [each.met for each in solution.constraints.values()] == [False, False, True, True]


@both
def test_a_conflict_with_the_bounds(solve):
    solution = solve(bowl, [at_least(torch.sum, 3.0, name="total")], [0.0, 0.0], (0.0, 1.0))
    assert solution.status is Status.INFEASIBLE
    assert solution.detail == "In conflict, given the bounds: 'total'."
    assert solution.variables.tolist() == [1, 1]


@both
def test_a_conflict_is_not_unbounded_though_the_objective_is(solve):
    constraints = [at_least(torch.diff, 1.0), at_most(torch.diff, 0.0)]
    solution = solve(torch.sum, constraints, [0.0, 0.0])
    assert solution.status is Status.INFEASIBLE
    assert not solution.feasible


@both
@pytest.mark.parametrize(
    ("objective", "constraints"),
    [
        (torch.sum, []),
        (torch.sum, [equal_to(lambda x: x[0] - 2 * x[1], 1.0)]),
        (lambda x: -x @ x, [at_least(lambda x: x, 1.0)]),
        (lambda x: -x.exp().sum(), []),
        (lambda x: -x.log().sum(), []),
    ],
    ids=["linear", "on a line", "concave", "overflowing", "slow"],
)
def test_unbounded(solve, objective, constraints):
    solution = solve(objective, constraints, [1.0, 2.0])
    assert solution.status is Status.UNBOUNDED
    assert solution.feasible
    assert math.isfinite(solution.objective)


@both
@pytest.mark.parametrize(
    ("constraints", "answer"),
    [
        ([at_most(lambda x: x[0] - x[1], 0.0), at_most(lambda x: x[1] - 0.999 * x[0], 1.0)], 1000.0),
        ([at_most(lambda x: x[0].tanh(), 0.99)], math.atanh(0.99)),
    ],
    ids=["thin wedge", "saturating"],
)
def test_a_limit_that_barely_holds_the_objective(solve, constraints, answer):
    solution = solve(lambda x: -x[0], constraints, [0.0, 0.0])
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(-answer)


def test_an_infimum_that_is_never_reached_is_not_unbounded(solve):
    assert solve(lambda x: 1 / x[0], [], [1.0], (0.1, None)).status is Status.STALLED


def test_an_unrecognised_kink_stalls_near_the_optimum(solve):
    target = torch.tensor([2.0, 0.3, -0.8])
    solution = solve(lambda x: (x - target).square().sum(), [at_most(lambda x: x @ x.sign(), 1.0)], [0.1] * 3)
    assert solution.status is Status.STALLED
    assert solution.feasible
    assert solution.variables.tolist() == pytest.approx([1, 0, 0], abs=1e-3)


def test_a_wrong_gradient_is_not_convergence(solve):
    assert solve(lambda x: 2 * bowl(x).detach() - bowl(x), [], [3.0]).status is Status.STALLED


@pytest.mark.parametrize("start", [-1.0, 0.0], ids=["value", "gradient"])
def test_not_finite_at_the_start(solve, start):
    solution = solve(bowl, [at_most(torch.sqrt, 5.0, name="root")], [start])
    assert solution.status is Status.NOT_FINITE
    assert "'root'" in solution.detail
    assert solution.variables.item() == start


@both
def test_not_finite_beyond_a_wall(solve):
    solution = solve(torch.sum, [at_most(lambda x: (x - 0.5).sqrt(), 9.0, name="root")], [1.0])
    assert solution.status is Status.NOT_FINITE
    assert "'root'" in solution.detail
    assert solution.variables.item() == pytest.approx(0.5)


@both
@pytest.mark.parametrize("limit", [-1.0, 50.0], ids=["outside", "inside"])
def test_a_term_that_turns_nan_for_good(solve, limit):
    calls = itertools.count()
    solution = solve(
        lambda x: rosenbrock(x) * (1 if next(calls) < 4 else math.nan),
        [at_most(torch.sum, limit)],
        [2.0, 1.0],
    )
    assert solution.status is Status.NOT_FINITE
    assert "objective" in solution.detail
    assert solution.objective == float(rosenbrock(solution.variables))


def test_out_of_steps(solve):
    solution = solve(rosenbrock, [at_most(torch.sum, 1.0, name="total")], [-1.2, 1.0], max_steps=3)
    assert solution.status is Status.OUT_OF_STEPS
    assert solution.feasible
    assert solution.history.index.tolist() == [0, 1, 2, 3]
    assert solution.history.columns.tolist() == ["objective", "total", "total_multiplier"]


@both
def test_an_interrupt_returns_the_best_feasible_iterate(solve):
    calls = itertools.count()

    def objective(x):
        if next(calls) >= 15:
            raise KeyboardInterrupt
        return rosenbrock(x)

    solution = solve(objective, [at_most(lambda x: x @ x, 3.0)], [-1.2, 1.0])
    assert solution.status is Status.INTERRUPTED
    assert solution.feasible
    assert solution.objective == float(rosenbrock(solution.variables)) < solution.history["objective"][0]


class AuditedSum:
    name, sense, limit = "audited", Sense.AT_MOST, 1.0

    def __call__(self, x):
        return x.sum()

    def audit(self, validation, training):
        return Estimate(0.0, 0.0, 0.0)


class Opposed:
    def __call__(self, x):
        return x.sum()

    def adversaries(self):
        return [object()]


@pytest.mark.parametrize(
    ("objective", "constraints", "message"),
    [
        (lambda x: x.detach().sum(), [], "objective has no gradient"),
        (lambda x: torch.ones((), requires_grad=True) * 2, [], "objective has no gradient"),
        (bowl, [at_most(lambda x: (x > 0).sum(), 1.0, name="count")], "'count' has no gradient"),
        (lambda x: x, [], "must be one number"),
        (bowl, [at_most(lambda x: x, torch.ones(3))], "limit of shape"),
        (bowl, [at_most(torch.sum, 1.0, surrogate=torch.sum)], "surrogate.*DescentAscent"),
        (bowl, [AuditedSum()], "'audited'.*DescentAscent"),
        (bowl, [at_most(Opposed(), 1.0)], "adversaries.*DescentAscent"),
    ],
)
def test_mistakes_are_named_at_the_start(objective, constraints, message):
    with pytest.raises(ValueError, match=message):
        Problem(objective, constraints, variables=torch.zeros(2)).start(QuasiNewton())


def test_a_model_is_refused():
    with pytest.raises(ValueError, match="DescentAscent"):
        Problem(torch.sum, model=torch.nn.Linear(1, 1), data=[torch.ones(1)]).start(QuasiNewton())


def test_half_precision_is_refused():
    with pytest.raises(ValueError, match="float32 or float64"):
        Problem(bowl, variables=torch.zeros(2, dtype=torch.float16)).start(QuasiNewton())


@pytest.mark.parametrize("setting", [-1.0, Multiplier(floor=-5.0), Multiplier(start=-1.0)])
def test_an_inequality_cannot_have_a_negative_multiplier(setting):
    budget = at_most(torch.sum, 5.0, name="budget")
    problem = Problem(lambda x: (x - 1).square().sum(), [budget], variables=torch.zeros(2))
    with pytest.raises(ValueError, match="cannot be negative, as set for 'budget'"):
        problem.solve(QuasiNewton(), multipliers={"budget": setting})


@pytest.mark.parametrize("size", [7, 700])
def test_a_start_that_is_feasible_but_for_rounding_is_feasible_when_the_run_is_cut_short(size):
    start = torch.full((size,), 1 / size, dtype=torch.float64)
    total = equal_to(lambda x: x.cumsum(0)[-1], 1.0, name="total")
    assert total(start) != 1.0
    problem = Problem(lambda x: (x * torch.arange(size)).exp().sum(), [total], variables=start)
    for solution in (problem.start().finish(), problem.solve(max_steps=1)):
        assert solution.feasible
        assert "looser" not in solution.message
