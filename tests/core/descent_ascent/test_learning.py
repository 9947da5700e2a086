"""Optimisers of one's own, large vectors of constraints, and batches that lack some rows."""

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import StepLR

from lagopt import DescentAscent, Estimate, Measurement, Problem, Sense, at_least, at_most


class Levels(nn.Module):
    """One number for each group. A batch is the groups of its rows."""

    def __init__(self, groups=3):
        super().__init__()
        self.level = nn.Parameter(torch.zeros(groups))

    def forward(self, group):
        return self.level[group], group


def towards_two(output):
    return (output[0] - 2).square().mean()


def group_means(output):
    member = nn.functional.one_hot(output[1], 3).float()
    return output[0] @ member / member.sum(0)


def counted_means(output):
    return Measurement(group_means(output), rows=output[1].bincount(minlength=3))


def only_when_empty(output):
    first_group = output[0][output[1] == 0]
    return first_group.mean() if len(first_group) else Measurement(torch.zeros(()), rows=0)


@pytest.mark.parametrize(
    "term",
    [
        lambda out: out[0][out[1] == 0].mean(),
        lambda out: (out[0] * (out[1] == 0)).sum() / (out[1] == 0).sum(),
        group_means,
        lambda out: group_means(out).exp() / torch.e,
        counted_means,
        only_when_empty,
    ],
    ids=["empty mean", "0/0", "partly NaN", "a function of partly NaN", "rows", "rows=0"],
)
def test_a_constraint_sits_out_the_batches_in_which_it_has_no_rows(term):
    model, data = Levels(), [torch.tensor([0, 1]), torch.tensor([2, 0]), torch.tensor([1, 2])]
    problem = Problem(towards_two, [at_most(term, 1.0)], model=model, data=data)
    solution = problem.solve(DescentAscent(steps=600, lr=0.03))
    assert solution.feasible
    assert 0.9 < model.level[0] <= 1.0


def test_a_constraint_with_no_validation_rows_is_not_met():
    data = {"data": [torch.tensor([0, 1])], "validation": [torch.tensor([1, 2])]}
    problem = Problem(towards_two, [at_most(only_when_empty, 1.0)], model=Levels(), **data)
    assert not problem.solve().feasible


def test_thousands_of_constraints_in_one_vector():
    model, limits = Levels(5000), torch.linspace(0.5, 3.0, 5000)
    caps = at_most(lambda out: out[0], limits, name="caps")
    problem = Problem(lambda out: 5000 * towards_two(out), [caps], model=model, data=[torch.arange(5000)])
    solution = problem.solve()
    assert solution.feasible
    torch.testing.assert_close(model.level.detach(), limits.clamp(max=2), atol=0.03, rtol=0)
    torch.testing.assert_close(
        solution.constraints["caps"].multiplier, 2 * (2 - limits).relu(), atol=0.15, rtol=0
    )


def test_an_optimiser_and_scheduler_of_ones_own_take_the_steps_they_would_alone():
    def parts():
        model = Levels()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
        return model, optimizer, StepLR(optimizer, 2)

    batch = torch.arange(3)
    model, optimizer, scheduler = parts()
    run = Problem(towards_two, model=model, data=[batch]).start(
        DescentAscent(optimizer=optimizer, scheduler=scheduler)
    )
    alone, optimizer, scheduler = parts()
    for _ in range(5):
        run.step()
        optimizer.zero_grad()
        towards_two(alone(batch)).backward()
        optimizer.step()
        scheduler.step()
    assert torch.equal(model.level, alone.level)


def test_an_optimiser_of_another_model_is_refused():
    solver = DescentAscent(optimizer=torch.optim.SGD(Levels().parameters(), 0.1))
    with pytest.raises(ValueError, match="none of the trained parameters"):
        Problem(towards_two, model=Levels(), data=[torch.arange(3)]).solve(solver)


def test_weights_as_long_as_a_batch_are_not_counted_once_for_each_batch():
    class WithWeights(Levels):
        def forward(self, group):
            return self.level[group] + 1, self.level.exp()

    constraints = [
        at_least(lambda out: out[1].sum(), 4.0, name="weights"),
        at_most(lambda out: out[0].sum(), 4.0, name="rows"),
    ]
    problem = Problem(towards_two, constraints, model=WithWeights(), data=[torch.arange(3)] * 2)
    results = problem.start().finish().constraints
    assert (results["weights"].value, results["rows"].value) == (3.0, 6.0)


def test_the_verdict_is_of_the_model_as_returned_though_state_outside_its_weights_has_moved():
    class Drifting(Levels):
        offset = 0.0

        def forward(self, group):
            return self.level[group] + self.offset, group

    model = Drifting()
    run = Problem(towards_two, [at_most(group_means, 1.0)], model=model, data=[torch.arange(3)]).start()
    run.step()
    model.offset = 5.0
    assert not run.finish().feasible


def test_an_audited_equality_with_half_an_interval_is_not_met():
    class Half:
        name, sense, limit = "half", Sense.EQUAL, 0.0

        def __call__(self, output):
            return output[0].mean()

        def audit(self, validation, training):
            return Estimate(0.0, 0.0, torch.nan)

    assert (
        not Problem(towards_two, [Half()], model=Levels(), data=[torch.arange(3)]).start().finish().feasible
    )
