import math

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import group_gaps


@pytest.mark.parametrize("n_groups", [2, 3, 9])
def test_agrees_with_fairlearn(n_groups):
    metrics = pytest.importorskip("fairlearn.metrics")
    generator = np.random.default_rng(n_groups)
    group, y = generator.integers(n_groups, size=900), generator.integers(2, size=900)
    decisions = (generator.random(900) < generator.random((n_groups, 2))[group, y]).astype(int)
    gaps = group_gaps(decisions, group, y)
    theirs = {"y_true": y, "y_pred": decisions, "sensitive_features": group}
    assert gaps.parity == pytest.approx(metrics.demographic_parity_difference(**theirs))
    assert gaps.odds == pytest.approx(metrics.equalized_odds_difference(**theirs))
    assert gaps.odds_sum == pytest.approx(2 * metrics.equalized_odds_difference(**theirs, agg="mean"))
    assert gaps.opportunity == pytest.approx(metrics.equal_opportunity_difference(**theirs))
    ratios = [
        metrics.demographic_parity_ratio(**theirs | {"y_pred": each}) for each in (decisions, 1 - decisions)
    ]
    assert gaps.parity_ratio == pytest.approx(min(ratios))


def test_several_columns_mean_their_intersections():
    columns = pd.DataFrame({"sex": list("FFMM"), "age": [1, 2, 1, 2]}, index=[7, 3, 5, 1])
    decisions = ["yes", "no", "no", "yes"]
    assert group_gaps(decisions, columns).parity == 1
    assert group_gaps(decisions, columns.sex).parity == group_gaps(decisions, columns.age).parity == 0


def test_positive_chooses_the_class_of_opportunity():
    rows = [1, 0, 0, 0], list("abab"), ["good", "good", "bad", "bad"]
    assert group_gaps(*rows, positive="good").opportunity == 1
    assert group_gaps(*rows, positive="bad").opportunity == 0


def test_a_gap_that_the_rows_cannot_give_is_nan():
    parity, *others, ratio = group_gaps([0, 0, 0, 0], list("aabb"))
    assert (parity, ratio) == (0, 1)
    assert all(map(math.isnan, others))
    assert all(map(math.isnan, group_gaps([1, 1, 0, 0], list("aabb"), y=[1, 1, 0, 0])[1:4]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.2, 0.9], ["a", "b"]), "scores"),
        (([1, None], ["a", "b"]), "decisions is missing"),
        (([1, 0], ["a", None]), "sensitive_features is missing"),
        (([1, 0], ["a", "a"]), "only one group"),
        (([1, 0], ["a", "b", "c"]), "row for row"),
        (([[1, 0], [0, 1]], ["a", "b"]), "one column"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        group_gaps(*arguments)


def test_an_unknown_positive_class_is_refused():
    with pytest.raises(ValueError, match="positive class"):
        group_gaps([1, 0], ["a", "b"], [1, 0], positive="maybe")
