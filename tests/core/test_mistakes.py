"""Mistakes are named before any training."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from lagopt import DescentAscent, Multiplier, Problem, at_least, at_most, weighted_sum

X = torch.zeros(2)
DATA = [torch.ones(4, 2)]


def learning(objective=torch.mean, constraints=(), data=DATA, **more):
    return Problem(objective, constraints, model=nn.Linear(2, 1), data=data, **more)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Problem(torch.sum), "either variables="),
        (lambda: Problem(torch.sum, model=nn.Linear(2, 1)), "needs data="),
        (lambda: Problem(torch.sum, model=torch.sin, data=DATA), "must be a torch.nn.Module"),
        (lambda: Problem(torch.sum, variables=torch.zeros(2, dtype=torch.long)), "floating-point"),
        (lambda: Problem(torch.sum, variables=X, bounds=(1.0, 0.0)), "at most its upper bound"),
        (lambda: Problem(torch.sum, variables=X, bounds=(torch.zeros(3), None)), r"shape \(3,\)"),
        (lambda: Problem(torch.sum, variables=X, bounds=[(0, 0.5), (2, 3)]), r"one \(lower, upper\) pair"),
        (lambda: Problem(torch.sum, [torch.sum], variables=X), "Wrap a function in at_most"),
        (
            lambda: learning(constraints=[at_most(torch.sum, 1, name="a")] * 2),
            "Two constraints are named 'a'",
        ),
        (lambda: learning(constraints=[at_most(torch.sum, torch.nan, name="a")]), "limit of 'a' is NaN"),
        (lambda: learning(constraints=[at_least(torch.sum, torch.inf, name="a")]), "No value can meet"),
        (lambda: learning(lambda out: out).solve(), r"objective has shape \(4, 1\)"),
        (lambda: learning(lambda out: out.mean().item()).solve(), "objective returned a float"),
        (lambda: learning(lambda out: out.mean().detach()).solve(), "The objective has no gradient"),
        (
            lambda: learning(constraints=[at_most(lambda out: (out > 0).sum(), 1, name="count")]).solve(),
            "'count' has no gradient",
        ),
        (
            lambda: learning(constraints=[at_most(torch.sum, torch.ones(3), name="a")]).solve(),
            r"'a' has a value of shape \(\) and a limit of shape \(3,\)",
        ),
        (
            lambda: learning(constraints=[at_most(torch.sum, 1, name="a", surrogate=torch.abs)]).solve(),
            "surrogate of shape",
        ),
        (
            lambda: learning(
                constraints=[at_most(torch.abs, 1, name="a")], data=[*DATA, torch.ones(3, 2)]
            ).solve(),
            "'a' had shape",
        ),
        (lambda: learning(data=(batch for batch in DATA)).solve(), "is exhausted after one pass"),
        (lambda: learning(validation=iter(DATA)).solve(), "validation= is a generator"),
        (lambda: learning(validation=TensorDataset(*DATA)), "Wrap it in a DataLoader"),
        (lambda: learning(constraints=at_most(torch.sum, 1)), "must be a list"),
        (lambda: learning().solve(torch.optim.SGD([X])), r"DescentAscent\(optimizer="),
        (lambda: DescentAscent(lr=0.1, optimizer=torch.optim.SGD), "for the default optimiser"),
        (lambda: learning(data=[]).solve(), "data= gave no batch"),
        (lambda: learning(validation=[]).solve(), "validation= gave no batch"),
        (
            lambda: learning(constraints=[at_most(torch.sum, 1, name="budget")]).solve(
                multipliers={"budgte": 1}
            ),
            "Did you mean 'budget'",
        ),
        (
            lambda: learning(constraints=[at_most(torch.sum, 1, name="a")]).solve(multipliers={"a": -1}),
            "cannot be negative",
        ),
        (lambda: Multiplier(start=5, cap=1), "floor <= start <= cap"),
        (lambda: DescentAscent(order="fast"), "order must be one of"),
        (lambda: weighted_sum((torch.nan, torch.sum)), "finite"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="Did you mean 'max_steps'"):
        learning().solve(max_step=3)


def test_a_model_that_does_not_take_the_whole_batch_is_told_so():
    with pytest.raises(TypeError, match="whole batch, here a tuple"):
        learning(data=[(torch.ones(4, 2), torch.ones(4))]).solve()
