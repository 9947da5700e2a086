import matplotlib.pyplot
import pytest
import torch
from torch import nn

from lagopt import DescentAscent, Problem, at_least, at_most, sweep


def nearest_to_ones(*constraints):
    return Problem(lambda x: ((x - 1) ** 2).sum(), constraints, variables=torch.zeros(2, dtype=torch.float64))


def shrunk_regression():
    """The best weight is 2, and the constraint holds the model in a closure."""
    x = torch.linspace(-1, 1, 64)[:, None]
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    size = at_most(lambda _: model.weight.sum(), 1.0, name="size")
    return Problem(lambda output: ((output - 2 * x) ** 2).mean(), [size], model=model, data=[x])


def test_every_combination_of_limits_reaches_its_known_optimum():
    problem = nearest_to_ones(at_most(lambda x: x[0], 1.0, name="a"), at_least(lambda x: x[1], 0.0, name="b"))
    table = sweep(problem, limits={"a": [2, 0.5, 0], "b": [0, 3]}).table
    expected = (1 - table.a_limit).clip(lower=0) ** 2 + (table.b_limit - 1).clip(lower=0) ** 2
    assert len(table) == 6
    assert table.feasible.all()
    assert table.objective.tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert table.a_multiplier.tolist() == pytest.approx([0, 0, 1, 1, 2, 2], abs=1e-4)
    assert problem.constraints["a"].limit == 1.0
    assert not problem.variables.any()


def test_fixed_multipliers_are_penalties():
    problem = nearest_to_ones(at_most(torch.sum, 1.0, name="budget"))
    table = sweep(problem, multipliers={"budget": [0, 0.5, 2]}).table
    assert table.budget.tolist() == pytest.approx([2, 1.5, 0], abs=1e-5)
    assert table.feasible.tolist() == [False, False, True]


def test_each_point_keeps_its_own_model_and_later_runs_are_short():
    limits = torch.linspace(1.5, 0.6, 16).tolist()
    found = sweep(shrunk_regression(), DescentAscent(steps=600, tolerance=None), limits={"size": limits})
    weights = [point.solution.model.weight.item() for point in found.points]
    assert all(limit - 0.03 < weight <= limit + 1e-6 for weight, limit in zip(weights, limits, strict=True))
    assert found.table.steps.sum() < 0.6 * 16 * 600


def test_with_weights_from_the_first_run_no_later_one_builds_on_another():
    slack = {"size": [9.0] * 3}
    solver = DescentAscent(steps=20, repairs=0, tolerance=None)
    piled, apart = (
        sweep(
            shrunk_regression(), solver, limits=slack, multipliers={"size": 0.0}, weights_from=source
        ).table.objective
        for source in ("neighbour", "first")
    )
    assert piled[2] < piled[1] == apart[1] == apart[2] < apart[0]


def test_a_limit_out_of_reach_is_marked_and_the_next_is_still_solved():
    problem = nearest_to_ones(at_most(lambda x: (x**2).sum(), 1.0, name="radius"))
    found = sweep(problem, limits={"radius": [-1, 0.5]})
    assert found.table.feasible.tolist() == [False, True]
    assert found.points[1].solution.variables.tolist() == pytest.approx([0.5, 0.5], abs=1e-5)
    figure = found.plot()
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["not met"]
    matplotlib.pyplot.close(figure)


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({}, "Nothing is swept"),
        ({"limits": {"budgit": [1]}}, "Did you mean 'budget'"),
        ({"limits": {"budget": 1}}, "give a list of numbers"),
        ({"limits": {"budget": []}}, "give a list of numbers"),
        ({"limits": {"budget": [1, float("nan")]}}, "is NaN"),
        ({"limits": {"budget": range(40)}, "multipliers": {"budget": range(40)}}, "the most is 1,000"),
    ],
)
def test_a_mistake_is_named_before_any_run(lists, message, monkeypatch):
    monkeypatch.setattr("lagopt.Run.solve", lambda run: pytest.fail("a run began"))
    with pytest.raises(ValueError, match=message):
        sweep(nearest_to_ones(at_most(torch.sum, 1.0, name="budget")), **lists)


def test_a_sweep_goes_on_from_its_neighbours_with_an_optimiser_of_ones_own():
    solver = DescentAscent(steps=100, optimizer=lambda weights: torch.optim.SGD(weights, lr=0.05))
    table = sweep(shrunk_regression(), solver, limits={"size": [1.5, 1.4, 1.2, 1.0]}).table
    assert table.feasible.all()


def test_a_step_size_that_an_optimiser_of_ones_own_would_ignore_is_refused():
    with pytest.raises(ValueError, match="adversary_lr is for"):
        DescentAscent(adversary_lr=1.0, adversary_optimizer=torch.optim.SGD)
