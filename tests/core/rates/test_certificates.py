"""Verdicts on test rows, and the bounds behind them."""

import re

import numpy as np
import pytest
import torch
from scipy import stats

from lagopt import DescentAscent, Lagrangian, at_least, at_most, rates, sweep
from lagopt.bounds import mean_limits, share_limits
from tests.core.rates.people import BRIEF, VIEW, cut, people, problem, truth

RECALL, PARITY = at_least(VIEW.recall(), 0.8, name="recall"), rates.gap(VIEW.positive_rate())


def test_a_rate_is_certified_on_the_test_rows_and_a_plain_function_is_measured_there():
    test, size = people(5_000, 2), at_most(lambda out: out[0].square().mean(), 9.0, name="size")
    solution = problem(RECALL, size, test=cut(test, 999)).solve(BRIEF)
    recall, size = solution.constraints.values()
    score = solution.model(test)[0]
    found = stats.binomtest(int((score[test[1] > 0] > 0).sum()), int(test[1].sum()), alternative="greater")
    assert solution.feasible
    assert (recall.kind, recall.judged_on, size.kind, size.judged_on) == (
        "certified",
        "test",
        "measured",
        "test",
    )
    assert recall.value == recall.bound == pytest.approx(found.proportion_ci(0.95).low, abs=1e-6)
    assert size.value == pytest.approx(score.square().mean().item())
    assert 0.81 < truth(solution.model)[2].mean() < 0.88
    assert "met on test rows, certified" in str(solution)


def test_the_test_rows_steer_nothing_and_decide_alone():
    x, label, group = people(5_000, 2)
    good, bad = (problem(RECALL, test=[(x, each, group)]).solve(BRIEF) for each in (label, 1 - label))
    assert torch.equal(good.variables, bad.variables)
    assert (good.feasible, bad.feasible) == (True, False)
    assert "Not met on the test rows" in bad.message
    assert "certified" not in str(bad)


@pytest.mark.parametrize(
    "limit",
    [at_most(PARITY, 0.02), at_least(rates.ratio(VIEW.recall()), 0.99), at_least(VIEW.recall(), 0.99)],
)
@pytest.mark.parametrize("argument", ["test", "validation"])
def test_too_few_rows_are_refused_before_training_with_the_rows_needed(limit, argument):
    def started(rows):
        return problem(limit, **{argument: [people(rows, 2)]}).start()

    with pytest.raises(ValueError, match=f"on the 300 rows of {argument}=") as refusal:
        started(300)
    needed = int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert started(round(1.3 * needed)).steps == 0
    with pytest.raises(ValueError, match="needs at least"):
        started(round(0.7 * needed))


def test_test_rows_that_cannot_certify_are_refused():
    held_out, rows = people(6_000, 1), people(2_000, 2)
    for test, message in [
        (cut([column.flip(0) for column in held_out], 100), "same rows as validation="),
        (cut(people(25_600, 0), 1_000)[:3], "same rows as data="),
        ([(*rows[:2], 0 * rows[2])], "no row of group 1"),
        ([(*rows[:2], 2 * rows[2])], "group 2"),
        ([people(25_600, 0), held_out], "same rows as data="),
        ([held_out, people(25_600, 0)], "same rows as validation= and data="),
        ([], "no batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            problem(at_most(PARITY, 0.2), test=test).start()
    with pytest.raises(ValueError, match="many times"):
        sweep(problem(RECALL, test=[rows]), limits={"recall": [0.7, 0.8]})


def test_without_confidence_the_test_rows_certify_nothing():
    solution = problem(RECALL, test=[people(50, 2)]).solve(DescentAscent(steps=20), confidence=None)
    result = solution.constraints["recall"]
    assert (result.kind, result.judged_on, result.estimate) == ("measured", "test", None)


@pytest.mark.parametrize("rows", [1, 7, 60])
def test_the_limits_of_a_share_cover_every_truth(rows):
    yes, truths = np.arange(rows + 1), np.linspace(0.001, 0.999, 500)[:, None]
    low, high = share_limits(yes, rows, 0.05)
    chances = stats.binom.pmf(yes, rows, truths)
    assert max((chances * (low > truths)).sum(1).max(), (chances * (high < truths)).sum(1).max()) <= 0.05


@pytest.mark.parametrize("rows", [1, 10, 1_000])
def test_the_limits_of_a_mean_cover_a_skewed_truth(rows):
    values = np.random.default_rng(0).beta(0.05, 1.0, (2_000, rows))
    low, high = mean_limits(values.sum(1), (values**2).sum(1), rows, 0.05)
    assert max((low > 0.05 / 1.05).mean(), (high < 0.05 / 1.05).mean()) <= 0.05
    assert rows < 1_000 or high.mean() < 0.08


def test_the_bound_on_a_gap_between_several_groups_fails_as_seldom_as_stated():
    torch.manual_seed(0)
    group, chances = (
        torch.arange(3).repeat_interleave(torch.tensor([400, 60, 150])),
        torch.tensor([0.3, 0.5, 0.4]),
    )
    lagrangian = Lagrangian([at_most(PARITY, 0.2, name="gap")])
    draws = ((torch.bernoulli(chances[group]) - 0.5, 0 * group, group) for _ in range(300))
    bounds = torch.tensor([lagrangian.judge([each])["gap"].bound for each in draws])
    assert (bounds < 0.2).float().mean() <= 0.05
    assert bounds.mean() < 0.35
