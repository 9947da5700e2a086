"""Messages and pages say what is true of this fit, and leave a way on."""

import re
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from lagopt_fair import FairClassifier, FairEncoder, LimitNotMetError, write_report


def test_a_classifier_of_a_rare_class_is_told_a_ratio_that_works(make_people):
    X, _ = make_people(3000, seed=1)
    X, y = X[["sex", "score"]], X.score > 1.3

    def fit(ratio):
        limits = {"parity_ratio": ratio}
        return FairClassifier("sex", limits, estimator=LogisticRegression(), random_state=0).fit(X, y)

    with pytest.raises(LimitNotMetError, match="could support about parity_ratio") as caught:
        fit(0.85)
    missed = caught.value.verdict["parity_ratio"]
    assert fit(missed.workable).verdict_["parity_ratio"].met
    assert "could support" not in str(type(caught.value)({"ratio": replace(missed, limit=missed.workable)}))


def test_combinations_that_are_too_small_point_to_a_limit_for_each_column(make_people):
    with pytest.raises(ValueError, match=r"region=\w+ \(\d+\); sex=.*'parity_gap:sex', 'parity_gap:region'"):
        FairClassifier(["sex", "region"], {"parity_gap": 0.1}).fit(*make_people(600))


def test_classify_does_not_speak_of_z(make_people, command, tmp_path):
    X, _ = make_people(400)
    X[["sex", "job"]].assign(odd=X.index % 2).to_csv(tmp_path / "people.csv", index=False)
    options = ["--sensitive", "sex", "--label", "odd", "--limit", "parity_gap=0.4", "--seed", 0]
    result = command("classify", tmp_path / "people.csv", *options, "--out", tmp_path / "out")
    assert result.exit_code == 3
    assert "the decisions are of no use" in result.output
    assert not re.search(r"\bz\b|FairEncoder", result.output)


@pytest.fixture(scope="module")
def fitted(make_people):
    X, y = make_people(1000)
    X = X.assign(person=X.index)
    params = {"objective": "label", "id_column": "person", "random_state": 0}
    return FairEncoder("sex", {"parity_gap": 0.4}, **params).fit(X, y), X, y


def test_the_report_of_levels_counts_every_row_that_trained_them(fitted, tmp_path):
    write_report(*fitted, tmp_path / "report.html")
    assert "its 700 training and held-out rows" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_checks_of_a_file_have_different_names(fitted, tmp_path):
    encoder, X, _ = fitted
    encoder.write_release(X, tmp_path / "first.csv")
    later = X[:900].assign(score=X.score.where(X.index % 20 > 0, -X.score))
    encoder.write_release(later, tmp_path / "second.csv")
    names = pd.Series([tuple(each.parts) for each in encoder.records()[-1].checks])
    assert len(names) == 3
    assert names.is_unique
