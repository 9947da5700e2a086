"""`FairClassifier`, from Python and from the command line."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from lagopt_fair import FairClassifier, FairEncoder, LimitNotMetError, LimitWarning
from lagopt_fair._cli import main


def gap(decisions, group):
    return np.ptp(pd.crosstab(np.asarray(group), decisions, normalize="index").to_numpy(), axis=0).sum() / 2


def quick(limits=None, sensitive="sex", **params):
    usual = {"estimator": LogisticRegression(), "needs_sensitive": True, "random_state": 0}
    return FairClassifier(sensitive, limits or {"parity_gap": 0.15}, **usual | params)


@pytest.fixture(scope="module")
def classifier(applicants):
    return FairClassifier("sex", {"parity_gap": 0.15}, random_state=0).fit(*applicants)


def test_the_decisions_keep_the_limit_without_the_sensitive_column(classifier, applicants, newcomers):
    X, y = newcomers
    decisions, verdict = classifier.predict(X.drop(columns="sex")), classifier.verdict_["parity_gap"]
    assert (verdict.kind, verdict.met) == ("certified", True)
    assert gap(decisions, X.sex) <= verdict.value <= 0.15 < gap(y.to_numpy(), X.sex)
    assert classifier.score(X, y) == (decisions == y).mean() > 0.78
    assert [classifier.predict(X[row : row + 1])[0] for row in range(10)] == decisions[:10].tolist()


def test_probabilities_tell_no_more_than_the_decisions(classifier, newcomers):
    shares = classifier.predict_proba(newcomers[0])
    assert len(np.unique(shares, axis=0)) == 2
    assert np.array_equal(classifier.classes_[shares.argmax(1)], classifier.predict(newcomers[0]))


@pytest.mark.parametrize(
    "values",
    [np.array([True, False]), np.array([10, 9], np.int8), np.array(["10", "9"]), np.array([2.0, 1.0])],
)
def test_predictions_are_in_the_values_and_dtype_of_y(applicants, values):
    X, y = applicants[0], values[(applicants[1] == "no").to_numpy(int)]
    fitted = quick().fit(X, y)
    assert fitted.predict(X).dtype == y.dtype
    assert np.array_equal(fitted.classes_, np.unique(y))
    assert fitted.score(X, y) > 0.75


def test_three_classes_and_a_ratio(applicants, newcomers):
    X, new = applicants[0], newcomers[0]
    names = np.array(["low", "middle", "high"])
    fitted = quick({"parity_ratio": 0.5}).fit(X, names[np.digitize(X.skill, [0, 1])])
    rates = pd.crosstab(new.sex, fitted.predict(new), normalize="index")
    assert (rates.min() / rates.max()).min() >= 0.5
    assert fitted.score(new, names[np.digitize(new.skill, [0, 1])]) > 0.75


def test_a_stored_classifier_decides_alike_and_is_no_encoder(classifier, applicants, tmp_path):
    X, y = applicants
    classifier.save(tmp_path / "classifier")
    for copy in (FairClassifier.load(tmp_path / "classifier"), pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_array_equal(copy.predict(X), classifier.predict(X), strict=True)
        assert (copy.verdict_, copy.get_params()) == (classifier.verdict_, classifier.get_params())
    with pytest.raises(ValueError, match=r"Open it with FairClassifier\.load"):
        FairEncoder.load(tmp_path / "classifier")
    FairEncoder("sex", {"parity_gap": 0.4}, objective="label", random_state=0).fit(X[:400], y[:400]).save(
        tmp_path / "encoder"
    )
    with pytest.raises(ValueError, match=r"Open it with FairEncoder\.load"):
        FairClassifier.load(tmp_path / "encoder")


def test_a_constant_classifier_does_not_count_as_met(applicants):
    X, y = applicants
    unfitted = quick(estimator=DummyClassifier())
    with pytest.raises(LimitNotMetError, match="constant"):
        unfitted.fit(X, y)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)

    # These weights make two levels that differ, though "no" is the likelier at both.
    rare = (y == "yes") & (np.arange(len(y)) % 4 == 0)
    with pytest.warns(LimitWarning, match="constant"):
        fitted = quick(estimator=LogisticRegression(class_weight="balanced"), on_unmet="warn").fit(X, rare)
    assert len(np.unique(fitted.predict_proba(X), axis=0)) == 2
    assert not fitted.predict(X).any()
    assert not fitted.verdict_["parity_gap"].met
    with pytest.raises(LimitNotMetError):
        fitted.set_params(on_unmet="raise").predict(X)


@pytest.mark.parametrize(
    ("rows", "limits", "message"),
    [(12, None, "too small"), (60, None, "cannot be certified"), (500, {"rate": 3}, "'rate' is no gap")],
)
def test_what_cannot_be_certified_is_refused(applicants, rows, limits, message):
    with pytest.raises(ValueError, match=message):
        quick(limits).fit(applicants[0][:rows], applicants[1][:rows])


def test_it_works_in_a_pipeline_and_a_search_with_routed_groups(applicants):
    X, y = applicants
    pipeline = make_pipeline(FunctionTransformer(), quick({"parity_gap": 0.25}, sensitive=None))
    with sklearn.config_context(enable_metadata_routing=True):
        grid = {"fairclassifier__estimator__C": [1e-2, 1.0]}
        search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
        search.fit(X.drop(columns="sex"), y, sensitive_features=X.sex)
    assert search.best_score_ > 0.78


def n_rows(X):
    return X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))


class WithTwoGroups(FairClassifier):
    """The checks' tables have no sensitive column."""

    def fit(self, X, y):
        return super().fit(X, y, sensitive_features=np.arange(n_rows(X)) % 2)

    def predict(self, X, sensitive_features=None):
        return super().predict(X, sensitive_features=np.zeros(n_rows(X)))

    def predict_proba(self, X):
        return super().predict_proba(X, sensitive_features=np.zeros(n_rows(X)))

    def score(self, X, y):
        return super().score(X, y)


EXCEPTIONS = dict.fromkeys(
    [
        "check_classifier_data_not_an_array",
        "check_classifiers_one_label",
        "check_complex_data",
        "check_n_features_in_after_fitting",
    ],
    "It fits on fewer than 20 rows, too few to seal some for the certificate.",
)


@pytest.mark.filterwarnings("ignore::lagopt_fair.LimitWarning", "ignore::lagopt_fair.TableWarning")
@estimator_checks.parametrize_with_checks(
    [
        WithTwoGroups(
            **quick({"parity_gap": 1.0}, None, estimator=GaussianNB(), on_unmet="warn").get_params(deep=False)
        )
    ],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_the_estimator_checks(estimator, check):
    check(estimator)


class TestCommands:
    @pytest.fixture
    def run(self, applicants, tmp_path, monkeypatch):
        X, y = applicants
        monkeypatch.chdir(tmp_path)
        table = X.assign(person=[f"{row:05}" for row in range(len(X))])
        table.assign(hired=y, coin=np.arange(len(X)) % 2)[:1_000].to_csv("people.csv", index=False)
        table[1_000:].to_csv("new.csv", index=False)
        return lambda line: CliRunner().invoke(main, line.split())

    CLASSIFY = "classify people.csv --sensitive sex --id person --limit parity_gap=0.3 --seed 0 --out model"

    def test_predict_writes_the_decisions_of_the_stored_classifier(self, run, applicants, tmp_path):
        result = run(f"{self.CLASSIFY} --label hired --drop coin")
        assert result.exit_code == 0, result.output
        assert json.loads((tmp_path / "model/verdict.json").read_text())["met"]
        assert run("predict model new.csv --out decisions.csv").exit_code == 0
        written = pd.read_csv("decisions.csv", dtype=str)
        expected = FairClassifier.load("model/classifier.safetensors").predict(applicants[0][1_000:])
        assert (written.person[0], written.prediction.tolist()) == ("01000", expected.tolist())
        accuracy, majority = map(
            float, re.search(r"accuracy: (\S+)\. .* gives (\S+)\.", result.output).groups()
        )
        labels = applicants[1][1_000:]
        assert accuracy == pytest.approx((expected == labels).mean(), abs=0.05)
        assert majority == pytest.approx(labels.value_counts(normalize=True).max(), abs=0.05)
        for line, message in {
            f"{self.CLASSIFY} --label hired": "already holds classifier.safetensors",
            "predict model new.csv --out new.csv": "would replace",
            "predict . new.csv --out other.csv": "Give the folder that classify wrote",
            "transform model new.csv --out z.csv": "holds no encoder",
        }.items():
            result = run(line)
            assert (result.exit_code, message in result.output) == (2, True), result.output

    def test_a_miss_leaves_only_the_verdict(self, run, tmp_path):
        (tmp_path / "model").mkdir()
        (tmp_path / "model/classifier.safetensors").touch()
        assert run(f"{self.CLASSIFY} --label coin --overwrite").exit_code == 3
        assert [path.name for path in (tmp_path / "model").iterdir()] == ["verdict.json"]
        assert run("predict model new.csv --out decisions.csv").exit_code == 3
