"""Trained models keep their rates on the population, and use their limits."""

import pytest
import torch
from torch import nn

from lagopt import DescentAscent, Lagrangian, Problem, at_least, at_most, rates, sweep
from tests.core.rates.people import BRIEF, VIEW, Scorer, cut, loss, people, problem, truth

PARITY = rates.gap(VIEW.positive_rate())


def test_limits_of_each_kind_hold_together():
    solution = problem(
        at_least(rates.ratio(VIEW.positive_rate()), 0.8, name="four_fifths"),
        at_least(rates.each_group(VIEW.recall()), 0.7, name="floor"),
    ).solve(BRIEF)
    accuracy, shares, recalls = truth(solution.model)
    assert solution.feasible
    assert 0.8 < shares.min() / shares.max() < 0.92
    assert 0.7 < recalls.min() < 0.78
    assert accuracy > 0.75
    ratio, floor = solution.constraints.values()
    assert (ratio.kind, ratio.judged_on) == ("measured", "validation")
    assert ratio.limit <= ratio.bound == ratio.estimate.low < ratio.value < ratio.estimate.high
    assert ratio.multiplier > 0
    assert floor.value.shape == floor.multiplier.shape == (2,)


def test_a_precision_floor_recovers_from_a_model_that_never_says_yes():
    stated = problem(at_least(VIEW.precision(), 0.9, name="precision"))
    nn.init.constant_(stated.model.bias, -8.0)
    solution = stated.solve(BRIEF)
    assert solution.feasible
    assert 0.9 < solution.constraints["precision"].value < 0.95


@pytest.mark.parametrize(
    ("shares", "batch", "limit"), [((0.6, 0.4), 8, 0.1), ((0.97, 0.03), 16, 0.15), ((1.0,) * 6, 128, 0.12)]
)
def test_a_gap_is_used_at_small_batches_with_a_rare_group_and_with_many(shares, batch, limit):
    stated = problem(at_most(PARITY, limit), batch=batch, shares=shares, held_out=20_000)
    solution = stated.solve(DescentAscent(steps=1_500))
    accuracy, rates_, _ = truth(solution.model, shares)
    assert solution.feasible
    assert 0.4 * limit < rates_.max() - rates_.min() < 1.05 * limit
    assert accuracy > 0.76


def test_batches_of_one_group_each_still_train_a_gap():
    rows = people(25_600)
    groups = [cut([column[rows[2] == each] for column in rows], 64) for each in (0, 1)]
    data = [batch for pair in zip(*groups, strict=False) for batch in pair]
    solution = problem(at_most(PARITY, 0.1), data=data).solve(BRIEF)
    assert solution.feasible
    assert truth(solution.model)[0] > 0.76


def test_a_group_that_only_training_has_is_refused():
    rows = people(1_000)
    stated = problem(at_most(PARITY, 0.1), data=[rows, (*rows[:2], rows[2] * 7)])
    with pytest.raises(ValueError, match="group 7, which the validation rows lack"):
        stated.solve(max_steps=5)


def test_a_recall_floor_for_each_of_three_classes():
    def rows(count, seed):
        x, _, group = people(count, seed, (0.8, 0.15, 0.05))
        return torch.cat([3 * x[:, :2], 0 * x[:, 2:]], 1), group

    floor = at_least(VIEW.recall(), 0.3, name="recall")
    solution = Problem(
        lambda out: nn.functional.cross_entropy(*out),
        [floor],
        model=Scorer(3, classes=3),
        data=cut(rows(25_600, 0), 256),
        validation=[rows(20_000, 1)],
    ).solve(BRIEF)
    assert solution.feasible
    recalls = VIEW.recall()(solution.model(rows(100_000, 2))).value
    assert 0.29 < recalls[1:].min() < 0.38


def test_a_run_resumes_exactly_and_a_sweep_follows_its_limits(tmp_path):
    solver, path = DescentAscent(steps=200, check_every=20, repairs=0), tmp_path / "run.pt"
    limit = at_most(PARITY, 0.1, name="gap")
    problem(limit).solve(solver, checkpoint=path, callbacks=[lambda row: row["step"] >= 60])
    resumed, unbroken = (problem(limit).solve(solver, checkpoint=each) for each in (path, None))
    assert torch.equal(resumed.variables, unbroken.variables)
    assert resumed.constraints == unbroken.constraints
    table = sweep(problem(limit), BRIEF, limits={"gap": [0.1, 0.2]}).table
    assert table["feasible"].all()
    assert 0.05 < table["gap"][0] < 0.1 < table["gap"][1] < 0.2


def run_loop(model, lagrangian, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        lagrangian(loss(output := model(batch)), output).backward()
        optimizer.step()
        optimizer.zero_grad()
        lagrangian.step()


def test_a_loop_keeps_a_gap_with_a_group_that_comes_late():
    shares = (0.5, 0.3, 0.2)
    rows = people(25_600, 0, shares)
    early = [column[rows[2] > 0][:256] for column in rows]
    model, lagrangian = Scorer(3), Lagrangian([at_most(PARITY, 0.15, name="gap")])
    run_loop(model, lagrangian, [*cut(early, 128), *5 * cut(rows, 128)])
    result = lagrangian.judge(map(model, cut(people(20_000, 1, shares), 1_000)))["gap"]
    assert result.met
    assert 0.05 < result.value < result.bound
    assert lagrangian.metrics()["gap_multiplier"] > 0


def test_a_loop_with_rates_resumes_exactly():
    def started():
        return Lagrangian([at_most(PARITY, 0.1, name="gap"), at_least(VIEW.recall(), 0.8, name="recall")])

    batches, (model, other), first, second = cut(people(640), 32), (Scorer(), Scorer()), started(), started()
    run_loop(model, first, batches[:10])
    other.load_state_dict(model.state_dict())
    second.load_state_dict(first.state_dict())
    for pair in ((model, first), (other, second)):
        run_loop(*pair, batches[10:])
    assert torch.equal(model.weight, other.weight)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0, equal_nan=True)
