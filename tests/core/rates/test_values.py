"""What the rates count, and what they refuse."""

import pickle

import pytest
import torch
from sklearn import metrics

import lagopt
from lagopt import Lagrangian, at_least, at_most, rates
from tests.core.rates.people import VIEW, Scorer, cut, people, problem

OUTPUT = tuple(each.detach() for each in Scorer(3)(people(600, shares=(0.5, 0.3, 0.2))))


def judged(constraint, outputs, **options):
    (result,) = Lagrangian([constraint]).judge(outputs, **options).values()
    return result


@pytest.mark.parametrize("score", [lambda s: s, lambda s: s[:, None], lambda s: torch.stack([-s, s], 1)])
@pytest.mark.parametrize("label", [lambda y: y, lambda y: y.bool(), lambda y: (2 * y - 1).long()[:, None]])
def test_two_classes_agree_with_scikit_learn(score, label):
    output, pair = (score(OUTPUT[0]), label(OUTPUT[1])), (OUTPUT[1], OUTPUT[0] > 0)
    expected = {
        VIEW.recall(): metrics.recall_score(*pair),
        VIEW.recall(of=0): metrics.recall_score(*pair, pos_label=0),
        VIEW.precision(): metrics.precision_score(*pair),
        VIEW.accuracy(): metrics.accuracy_score(*pair),
        VIEW.false_positive_rate(): 1 - metrics.recall_score(*pair, pos_label=0),
        VIEW.positive_rate(): pair[1].double().mean().item(),
    }
    for rate, value in expected.items():
        assert rate(output).value.item() == pytest.approx(value)
        assert judged(at_most(rate, 1.0), cut(output, 7)).value == pytest.approx(value)


def test_more_classes_have_a_rate_each():
    torch.manual_seed(0)
    output = torch.randn(500, 4), torch.randint(4, (500,)), torch.randint(3, (500,))
    pair = output[1], output[0].argmax(1)
    recall = judged(at_least(VIEW.recall(), 0.1), cut(output, 64)).value
    assert recall.tolist() == pytest.approx(metrics.recall_score(*pair, average=None))
    assert VIEW.precision(of=2)(output).value == pytest.approx(
        metrics.precision_score(*pair, average=None)[2]
    )
    assert VIEW.accuracy()(output).value == pytest.approx(metrics.accuracy_score(*pair))
    shares = torch.stack(
        [pair[1][output[2] == each].bincount() / (output[2] == each).sum() for each in range(3)]
    )
    gaps = judged(at_most(rates.gap(VIEW.positive_rate()), 0.5), cut(output, 64)).value
    torch.testing.assert_close(gaps, shares.amax(0) - shares.amin(0))


@pytest.mark.parametrize("ids", [[0, 1, 2], [-5.0, 7.0, 1e3], [2**40, 2**40 + 1, 2**40 + 2]])
def test_groups_may_have_any_numbers_and_come_in_any_order(ids):
    shares = torch.stack([(OUTPUT[0][OUTPUT[2] == each] > 0).float().mean() for each in range(3)])
    order = OUTPUT[2].argsort(descending=True)
    outputs = cut((OUTPUT[0][order], OUTPUT[1][order], torch.tensor(ids)[OUTPUT[2][order]]), 50)
    rate = VIEW.positive_rate()
    assert judged(at_most(rates.gap(rate), 1), outputs).value == pytest.approx(shares.max() - shares.min())
    assert judged(at_least(rates.ratio(rate), 0.8), outputs).value == pytest.approx(
        shares.min() / shares.max()
    )
    torch.testing.assert_close(judged(at_least(rates.each_group(rate), 0), outputs).value, shares)


def test_a_bounded_mean_has_an_interval_and_refuses_a_value_out_of_range():
    clipped = rates.mean(lambda out: out[0].clamp(-1, 2), low=-1, high=2)
    result = judged(at_most(clipped, 1.0), cut(OUTPUT, 50))
    assert result.value == pytest.approx(OUTPUT[0].clamp(-1, 2).mean().item(), abs=1e-6)
    assert result.value < result.bound < result.value + 0.2
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        judged(at_most(rates.mean(lambda out: out[0]), 1.0), [OUTPUT])


@pytest.mark.parametrize("confidence", [0.95, None])
@pytest.mark.parametrize(
    ("constraint", "change"),
    [
        (at_most(VIEW.positive_rate(), 0.5), lambda s, y, g: (s * torch.nan, y, g)),
        (at_least(VIEW.precision(), 0.1), lambda s, y, g: (-s.abs(), y, g)),
        (at_least(rates.ratio(VIEW.positive_rate()), 0.1), lambda s, y, g: (-s.abs(), y, g)),
        (at_most(rates.gap(VIEW.positive_rate()), 0.5), lambda s, y, g: (s, y, 0 * g)),
        (at_least(rates.each_group(VIEW.recall()), 0.01), lambda s, y, g: (s, y * (g > 0), g)),
        (at_least(rates.each_group(VIEW.recall(), groups=4), 0.01), lambda *output: output),
    ],
    ids=["diverged", "no yes", "0 over 0", "one group", "no positives", "absent group"],
)
def test_what_is_not_defined_is_not_met(constraint, change, confidence):
    assert not judged(constraint, cut(change(*OUTPUT), 100), confidence=confidence).met


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, y, g: (s, y + 1, g), "labels have 2"),
        (lambda s, y, g: (s, 0.9 * y, g), "labels have 0.8"),
        (lambda s, y, g: (s, y[:5], g), "each of the 600 rows"),
        (lambda s, y, g: (s, y, g + 0.5), "whole number"),
        (lambda s, y, g: (s, y, ["a"] * 600), "tensor of numbers"),
        (lambda s, y, g: (s, y, torch.arange(600)), "groups="),
        (lambda s, y, g: (s.clone().requires_grad_().sigmoid()[:, None], y, g), "probability"),
    ],
)
def test_a_bad_output_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        judged(at_most(rates.gap(VIEW.recall()), 0.1), [change(*OUTPUT)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rates.Classifier(torch.clone).recall(), "needs the labels"),
        (lambda: rates.gap(rates.Classifier(torch.clone).positive_rate()), "group="),
        (lambda: rates.gap(VIEW.recall), "one plain rate"),
        (lambda: rates.ratio(rates.mean(torch.clone, low=-1, group=torch.clone)), "never negative"),
        (lambda: problem(at_least(rates.gap(VIEW.recall()), 0.1)).start(), "at_most"),
        (lambda: problem(at_least(VIEW.recall(), 0.8)).start(confidence=95), "such as 0.95"),
    ],
)
def test_a_mistake_says_what_to_write(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_rates_are_registered():
    found = lagopt.find_component("rates.parity_gap")
    constraint = pickle.loads(pickle.dumps(found.make(0.1)))
    assert (found.kind, constraint.name, constraint.limit) == ("constraint", "rates.parity_gap", 0.1)
    assert judged(constraint, [OUTPUT]).value == pytest.approx(rates.gap(VIEW.positive_rate())(OUTPUT).value)


def test_scores_that_look_like_probabilities_meet_no_limit():
    with pytest.warns(UserWarning, match="between 0 and 1"):
        assert not judged(at_least(VIEW.recall(), 0.8), [(OUTPUT[0].sigmoid(), *OUTPUT[1:])]).met


def test_flattened_tokens_are_not_taken_for_rows():
    flat = rates.Classifier(lambda out: out[0].flatten(), lambda out: out[1].flatten())
    with pytest.raises(ValueError, match="600 entries for a batch of 6 rows"):
        judged(at_least(flat.accuracy(), 0.5), [[each.reshape(6, 100) for each in OUTPUT]])


def test_a_rate_that_reads_the_training_loops_groups_is_refused():
    model, stale = Scorer(), rates.Classifier(lambda scores: scores, group=lambda _: group)
    lagrangian = Lagrangian([at_most(rates.gap(stale.positive_rate()), 0.1)])
    for batch in cut(people(200), 100):
        scores, group = model(batch)[0], batch[2]
        lagrangian(scores.mean(), scores)
        lagrangian.step()
    with pytest.raises(ValueError, match="part of the output"):
        lagrangian.judge(model(batch)[0] for batch in cut(people(200, 1), 100))


def test_columns_with_no_label_are_classes_only_if_that_is_stated():
    """Read as classes, the second label would never get a yes, and it always does."""
    scores = torch.tensor([2.0, 1.0, -1.0]).repeat(200, 1)
    with pytest.raises(ValueError, match=r"multiclass=True.*each column"):
        judged(at_most(rates.Classifier(torch.clone).positive_rate(of=1), 0.1), [scores])
    assert judged(
        at_most(rates.Classifier(torch.clone, multiclass=True).positive_rate(of=1), 0.1), [scores]
    ).met
