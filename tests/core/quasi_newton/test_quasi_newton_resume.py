"""A run resumed between any two steps goes on to the same bits."""

import pytest
import torch

from lagopt import Problem, at_least, at_most, equal_to

CONSTRAINTS = {
    "solvable": [at_least(torch.prod, 0.2), equal_to(lambda x: x @ x, 2.0)],
    "in conflict": [at_least(torch.sum, 1.0), at_most(torch.sum, 0.0)],
    "not finite": [at_least(lambda x: (-x).log(), 1.0)],
}


def stored(path):
    return torch.load(path, weights_only=True)["state"]["search"]


def test_only_a_small_problem_stores_a_full_hessian(solve, either_algorithm, tmp_path):
    solve(torch.sum, [], [1.0, 2.0], max_steps=1, checkpoint=tmp_path / "run.pt")
    course = stored(tmp_path / "run.pt")["course"]
    memory = course["sqp"]["state"] if "sqp" in course else course["descent"]["memory"]
    assert ("hessian" in memory) == (not either_algorithm)


@pytest.mark.parametrize("constraints", CONSTRAINTS.values(), ids=CONSTRAINTS)
def test_resumed_before_every_step(constraints, either_algorithm, tmp_path):
    problem = Problem(
        lambda x: x[0].exp() + x[1:].square().sum(),
        [*constraints, *either_algorithm],
        variables=torch.tensor([0.5, 2.0, 1.0], dtype=torch.float64),
        bounds=(-3.0, 2.0),
    )
    paths = tmp_path / "whole.pt", tmp_path / "resumed.pt"
    unbroken, goes_on = problem.start(checkpoint=paths[0]), True
    while goes_on:
        latest = problem.start(checkpoint=paths[1], checkpoint_every=1)
        assert latest.steps == unbroken.steps
        goes_on = unbroken.step()
        assert latest.step() == goes_on
    whole, resumed = unbroken.finish(), latest.finish()
    assert (resumed.status, resumed.detail) == (whole.status, whole.detail)
    assert repr(resumed.history.to_dict()) == repr(whole.history.to_dict())
    best = [stored(path)["record"]["best"] for path in paths]
    torch.testing.assert_close(*best, rtol=0, atol=0, equal_nan=True)
