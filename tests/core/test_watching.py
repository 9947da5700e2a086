"""Callbacks, the printed solution and its plot."""

import io

import pytest
import torch
from matplotlib import pyplot

from lagopt import DescentAscent, Problem, QuasiNewton, Status, at_least, at_most

SOLVERS = [QuasiNewton(), DescentAscent(steps=40, check_every=10, repairs=0)]


def problem(name="budget"):
    constraints = [at_most(torch.sum, 1.0, name=name), at_least(lambda x: x, -1.0, name="floors")]
    return Problem(lambda x: (x - 1).square().sum(), constraints, variables=torch.zeros(2).double())


@pytest.mark.parametrize("solver", SOLVERS, ids=type)
def test_a_callback_sees_every_row_of_the_history_once(solver):
    rows = []
    solution = problem().solve(solver, callbacks=[rows.append, len])
    assert rows == solution.history.reset_index().to_dict("records")


def test_a_callback_that_returns_true_stops_the_run():
    solution = problem().solve(SOLVERS[1], callbacks=[lambda row: row["step"] >= 20])
    assert (solution.status, solution.steps) == (Status.INTERRUPTED, 20)
    assert "callback" in solution.message


def test_a_printed_solution_is_a_table():
    lines = str(problem().solve()).splitlines()
    assert lines[0].startswith("CONVERGED")
    assert lines[-2].split() == ["budget", "1", "<=", "1", "1", "met"]


def test_a_vector_constraint_is_printed_by_its_worst_entry():
    caps = at_most(lambda x: x, 996.5, name="caps")
    solution = Problem(torch.sum, [caps], variables=torch.arange(1000.0)).start(DescentAscent()).finish()
    text = str(solution)
    assert "NOT feasible" in text
    assert text.endswith("NOT met (3 broken; worst of 1,000 entries: 999)")
    assert len(text) < 400


def test_the_plot_keeps_names_as_text():
    name = r"cost in $\not a formula$"
    figure = problem(name).solve().plot()
    try:
        figure.savefig(io.BytesIO())
        assert [axes.get_title() for axes in figure.axes[:3]] == ["objective", name, f"{name}: multiplier"]
    finally:
        pyplot.close(figure)
