"""Plain functions: their intervals on held-out rows, and the bias of their batches."""

import pytest
import torch
from torch import nn

from lagopt import DescentAscent, Lagrangian, Measurement, Problem, at_least, at_most, equal_to, rates
from tests.core.rates.people import BRIEF, VIEW, Scorer, cut, loss, people, problem, truth

HELD_OUT = people(2_000, 1)


class Reducing(Scorer):
    def forward(self, batch):
        output = super().forward(batch)
        self.left = output[0]
        return *output, output[0].mean(), self.weight.norm()


def untrained(measure, validation, **options):
    model = Reducing()
    limit = at_most(lambda out: measure(model, out), 9.0, name="c")
    stated = Problem(loss, [limit], model=model, data=[people(64)], validation=validation)
    return stated.start(**options).finish().constraints["c"], model(HELD_OUT)[0]


def by_score():
    order = Reducing()(HELD_OUT)[0].argsort()
    return [column[order] for column in HELD_OUT]


@pytest.mark.parametrize("size", [2_000, 700, 50])
@pytest.mark.parametrize(
    "measure",
    [
        lambda model, out: out[0].mean(),
        lambda model, out: out[3],
        lambda model, out: model.left.mean(),
        lambda model, out: Measurement(out[0].mean(), rows=len(out[0])),
        lambda model, out: out[0].mean() / 2 + out[3] / 2,
    ],
    ids=["rows", "reduced", "left behind", "stated rows", "mixed"],
)
def test_a_mean_has_its_standard_error_however_it_is_written_and_sorted(measure, size):
    result, scores = untrained(measure, cut(by_score(), size))
    assert result.value == pytest.approx(scores.mean().item(), abs=1e-5)
    assert result.bound - result.value == pytest.approx(1.645 * scores.std().item() / 2_000**0.5, rel=0.35)


@pytest.mark.parametrize("size", [2_000, 700])
@pytest.mark.parametrize(
    "measure",
    [
        lambda model, out: model.weight.norm(),
        lambda model, out: out[4],
        lambda model, out: Measurement(model.weight.norm(), rows=len(out[0])),
    ],
)
def test_a_norm_of_the_weights_gets_no_room(measure, size):
    result, _ = untrained(measure, cut(HELD_OUT, size))
    assert (result.estimate, result.bound) == (None, result.value)


@pytest.mark.parametrize("options", [{"validation": None}, {"validation": [HELD_OUT], "confidence": None}])
def test_training_rows_and_no_confidence_give_the_bare_figure(options):
    result, _ = untrained(lambda model, out: out[0].mean(), **options)
    assert (result.estimate, result.bound) == (None, result.value)


@pytest.mark.parametrize("size", [2_000, 700, 1])
@pytest.mark.parametrize("states_rows", [False, True])
def test_judge_leaves_room_too(size, states_rows):
    def mean(out):
        return Measurement(out[0].mean(), rows=len(out[0]) if states_rows else None)

    model = Scorer()
    scores = model(HELD_OUT)[0]
    error, limit = scores.std().item() / 2_000**0.5, scores.mean().item() + 1e-3
    lagrangian = Lagrangian([at_most(mean, limit, name="c")])
    result = lagrangian.judge(map(model, cut(HELD_OUT, size)))["c"]
    assert not result.met
    assert result.bound - result.value == pytest.approx(1.645 * error, rel=0.35)
    assert lagrangian.judge(map(model, cut(HELD_OUT, 700)), confidence=None)["c"].met


def test_sequences_of_differing_length_get_room():
    torch.manual_seed(0)
    batches = [torch.randn(8, 2 + index % 3, 1) for index in range(30)]
    stated = Problem(
        torch.mean,
        [at_most(torch.mean, 9.0, name="c")],
        model=nn.Linear(1, 1),
        data=batches[:1],
        validation=batches,
    )
    result = stated.start().finish().constraints["c"]
    error = stated.model.weight.abs().item() / 720**0.5
    assert result.bound - result.value == pytest.approx(1.7 * error, rel=0.4)


def test_the_interval_of_a_plain_recall_covers_the_truth():
    def recall(out):
        return (out[0][out[1] > 0] > 0).float().mean()

    model, lagrangian = Scorer(), Lagrangian([at_least(recall, 0.5, name="c")])
    true = recall(model(people(200_000, 0))).item()
    bounds = [lagrangian.judge([model(people(400, seed))])["c"].bound for seed in range(1, 301)]
    assert 7 <= sum(each > true for each in bounds) <= 23, "5% of 300, within two standard errors"


def test_training_aims_inside_and_the_interval_is_printed():
    flagged = at_most(
        lambda out: (out[0] > 0).float().mean(), 0.2, surrogate=lambda out: out[0].sigmoid().mean(), name="c"
    )
    solution = problem(flagged, held_out=1_000).solve(BRIEF)
    result = solution.constraints["c"]
    assert result.met
    assert 0.15 < result.value < 0.185
    assert f"{result.estimate.low:.4g} to {result.estimate.high:.4g}" in str(solution)
    assert "95% confidence" in str(solution)


@pytest.mark.parametrize(("tolerance", "is_met"), [(None, True), (1e-3, False), (0.2, True)])
def test_an_equality_is_held_to_its_interval_only_with_a_stated_tolerance(tolerance, is_met):
    value = Scorer()(HELD_OUT)[0].mean().item()
    limit = equal_to(lambda out: out[0].mean(), value, tolerance=tolerance)
    assert problem(limit, validation=[HELD_OUT]).start().finish().feasible == is_met


def by_group(values, out, groups=2):
    return torch.stack([values[out[2] == each].mean() for each in range(groups)])


def plain_gap(compare, limit, groups=2):
    return at_most(
        lambda out: compare(by_group((out[0] > 0).float(), out, groups)),
        limit,
        surrogate=lambda out: compare(by_group(out[0].sigmoid(), out, groups)),
    )


@pytest.mark.parametrize(
    ("shares", "compare", "limit"),
    [
        ((0.6, 0.4), lambda each: each.diff()[0].abs(), 0.03),
        ((0.4, 0.3, 0.3), lambda each: each.max() - each.min(), 0.05),
    ],
    ids=["abs", "range"],
)
def test_the_obvious_way_to_write_a_gap_costs_no_accuracy(shares, compare, limit):
    limits = plain_gap(compare, limit, len(shares)), at_most(rates.gap(VIEW.positive_rate()), limit)
    solver = DescentAscent(steps=1_000)
    plain, ready = (problem(each, shares=shares, batch=64, held_out=20_000).solve(solver) for each in limits)
    assert plain.feasible
    assert truth(plain.model, shares)[0] > truth(ready.model, shares)[0] - 0.005


def test_a_run_with_a_biased_constraint_resumes_exactly(tmp_path):
    solver, path = DescentAscent(steps=120, check_every=20, repairs=0), tmp_path / "run.pt"
    limit = plain_gap(lambda each: each.diff()[0].abs(), 0.05)
    problem(limit).solve(
        solver, checkpoint=path, checkpoint_every=10, callbacks=[lambda row: row["step"] >= 60]
    )
    resumed, unbroken = (problem(limit).solve(solver, checkpoint=each) for each in (path, None))
    assert resumed.history.equals(unbroken.history)


@pytest.mark.parametrize("size", [2_000, 500])
@pytest.mark.parametrize("states_rows", [False, True])
def test_a_perfect_count_of_few_rows_is_not_taken_for_certain(states_rows, size):
    def recall(out):
        scores = out[0][out[1] > 0]
        return Measurement(
            (scores > -9).float().mean(), scores.sigmoid().mean(), len(scores) if states_rows else None
        )

    rows = HELD_OUT[0], (torch.arange(2_000) % 100 == 0).float(), HELD_OUT[2]
    solution = problem(at_least(recall, 0.95, name="c"), validation=cut(rows, size)).start().finish()
    assert solution.constraints["c"].bound == pytest.approx(0.05 ** (1 / 20))
    assert "its interval does not" in solution.message


@pytest.mark.parametrize(
    "measure",
    [
        lambda scores: scores.diff().abs().mean(),
        lambda scores: (scores.diff() / scores.diff()).mean() * scores.mean(),
        lambda scores: scores.max(),
    ],
    ids=["ordered", "no row twice", "maximum"],
)
def test_awkward_functions_of_the_rows_get_a_modest_room(measure):
    result, _ = untrained(lambda model, out: measure(out[0]), [[each[::10] for each in by_score()]])
    assert 0 < result.bound - result.value < 0.5


def test_a_group_that_resamples_lose_is_not_met_and_raises_nothing():
    rows = (*HELD_OUT[:2], (torch.arange(2_000) < 2).long())
    assert not untrained(lambda model, out: out[0][out[2] == 1].max(), [rows])[0].met


@pytest.mark.parametrize("measure", [lambda out: out[3], lambda out: (out[0] * HELD_OUT[1]).mean()])
def test_judge_refuses_one_batch_that_it_cannot_resample(measure):
    model, lagrangian = Reducing(), Lagrangian([at_most(measure, 9.0, name="c")])
    with pytest.raises(ValueError, match="confidence=None"):
        lagrangian.judge(map(model, [HELD_OUT]))
    assert lagrangian.judge(map(model, [HELD_OUT]), confidence=None)["c"].met


def test_a_run_that_was_saved_before_there_was_any_room_goes_on_to_meet_its_limit(tmp_path):
    """Format 1 names no confidence, and its best iterate keeps only the bare figure."""
    flagged = at_most(
        lambda out: (out[0] > 0).float().mean(), 0.2, surrogate=lambda out: out[0].sigmoid().mean(), name="c"
    )
    path, stop = tmp_path / "run.pt", [lambda row: row["step"] >= 500]
    assert (
        problem(flagged, held_out=500).solve(BRIEF, confidence=None, checkpoint=path, callbacks=stop).feasible
    )
    saved = torch.load(path)
    del saved["identity"]["confidence"]
    torch.save(saved, path)
    assert problem(flagged, held_out=500).solve(BRIEF, checkpoint=path).feasible
