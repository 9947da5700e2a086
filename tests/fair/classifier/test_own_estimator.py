"""The score of levels from an estimator of the user's."""

import copy
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier, StackingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from lagopt_fair import FairEncoder, FittedOnOtherRows, Table, write_report
from lagopt_fair._forms.levels.frozen import refuse_fitted_parts


def fit(estimator, X, y, limit=0.2, **params):
    usual = {"objective": "label", "estimator": estimator, "random_state": 0}
    return FairEncoder("sex", {"parity_gap": limit}, **usual | params).fit(X, y)


def gap(z, group):
    return np.ptp(pd.crosstab(np.asarray(group), z[:, 0], normalize="index").to_numpy(), axis=0).sum() / 2


def by_name(model):
    columns = make_column_transformer((StandardScaler(), ["skill", "height"]), (OneHotEncoder(), ["region"]))
    return make_pipeline(columns, model)


def with_gaps_and_dates(X):
    rows = np.arange(len(X))
    return X.assign(
        height=X.height.mask(rows % 7 == 0),
        region=X.region.mask(rows % 11 == 0),
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(rows % 300, "D"),
    )


@pytest.mark.parametrize(
    ("estimator", "spoil"),
    [
        (LogisticRegression(), with_gaps_and_dates),
        (make_pipeline(StandardScaler(), RidgeClassifier()), with_gaps_and_dates),
        (by_name(LogisticRegression(class_weight={"yes": 1.1})), pd.DataFrame.copy),
        (nn.Linear, with_gaps_and_dates),
    ],
    ids=["bare", "margins", "pipeline", "torch"],
)
def test_levels_keep_the_limit_and_follow_the_row_alone(estimator, spoil, applicants, newcomers):
    encoder, new = fit(estimator, spoil(applicants[0]), applicants[1]), spoil(newcomers[0])
    z = encoder.transform(new)
    assert gap(z, new.sex) <= encoder.verdict_["parity_gap"].value <= 0.2
    assert roc_auc_score(newcomers[1], z) > 0.82
    assert np.array_equal(np.vstack([encoder.transform(new[row : row + 1]) for row in range(12)]), z[:12])
    assert np.array_equal(pickle.loads(pickle.dumps(encoder)).transform(new.iloc[299::-1, ::-1]), z[299::-1])


def test_a_regressor_scores_a_number_and_the_report_is_written(applicants, newcomers, tmp_path):
    X, new = applicants[0], newcomers[0]
    cost = 5_000 + 1_000 * X.skill
    encoder = fit(Ridge(), X, cost)
    z = encoder.transform(new)
    assert gap(z, new.sex) <= 0.2
    assert np.corrcoef(z[:, 0], new.skill)[0, 1] > 0.8
    write_report(encoder, X, cost, tmp_path / "report.html")
    with pytest.raises(ValueError, match=r"joblib\.dump"):
        encoder.save(tmp_path / "encoder")


class Spy(ClassifierMixin, BaseEstimator):
    columns = None

    def fit(self, X, y):
        Spy.columns, self.classes_ = list(X.columns), np.unique(y)
        return self

    def decision_function(self, X):
        return X.skill


@pytest.mark.parametrize("needs_sensitive", [True, False])
def test_it_gets_the_feature_columns_alone(applicants, needs_sensitive, tmp_path):
    X, y = applicants
    X.assign(person=np.arange(len(X)), hired=y, secret=y)[:600].to_csv(tmp_path / "table.csv", index=False)
    params = {"id_column": "person", "types": {"secret": "drop"}, "needs_sensitive": needs_sensitive}
    fit(make_pipeline(Spy()), Table(tmp_path / "table.csv"), "hired", 0.6, **params)
    assert Spy.columns == ["sex"] * needs_sensitive + ["region", "skill", "height"]


def test_a_fitted_model_that_memorises_is_seeded_and_does_not_flatter_the_release(newcomers):
    """With one column many rows share a bin, and the model can still tell them apart."""
    X, y = newcomers[0][["sex", "skill"]], newcomers[1]
    forest = ExtraTreesClassifier(3).fit(X[["skill"]], y)
    z, again = (fit(forest, X[:12_000], y[:12_000]).transform(X) for _ in range(2))
    assert np.array_equal(z, again)
    assert roc_auc_score(y[:12_000], z[:12_000]) - roc_auc_score(y[12_000:], z[12_000:]) < 0.02
    assert forest.random_state is None


def test_a_module_is_trained_afresh_and_left_as_it_was(applicants):
    X, y = (each[:600] for each in applicants)
    module = nn.Linear(8, 2)
    nn.init.constant_(module.weight, torch.nan)
    assert fit(module, X, y, 0.4).verdict_["parity_gap"].met
    assert module.weight.isnan().all()


class Scaled(nn.Linear):
    """The inherited `reset_parameters` misses the scale."""

    def __init__(self):
        super().__init__(8, 2)
        self.scale = nn.Parameter(torch.rand(8))


TRAINED = nn.Linear(8, 8)


@pytest.mark.parametrize(
    "estimator",
    [
        lambda _, n_outputs: nn.Sequential(TRAINED, nn.Linear(8, n_outputs)),
        lambda _, n_outputs: nn.Sequential(nn.Linear(8, 8), copy.deepcopy(TRAINED), nn.Linear(8, n_outputs)),
        Scaled(),
    ],
    ids=["shared", "copied", "not reset"],
)
def test_weights_that_are_not_drawn_afresh_are_refused(estimator, applicants):
    with pytest.raises(ValueError, match="the same for any seed"):
        fit(estimator, *applicants)


def normalised(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, 4), nn.LayerNorm(4), nn.LazyLinear(n_outputs))


@pytest.mark.parametrize("estimator", [normalised, RidgeClassifier()], ids=["torch", "margins"])
def test_a_class_that_only_sealed_rows_have_changes_no_score(estimator, applicants):
    X, y = (each[:600] for each in applicants)
    first = fit(estimator, X, y, 0.4)
    sealed = first._problem(X, y, None)[1].split.sealed
    second = fit(estimator, X, y.mask(y.index == sealed[0], "maybe"), 0.4)
    assert np.array_equal(first.fitted_.form.rule.offsets, second.fitted_.form.rule.offsets)


MODEL = LogisticRegression().fit([[0], [1]], [0, 1])
WORDS = CountVectorizer().fit(["some words"])
HOLDER = SimpleNamespace(model=MODEL)
THIS_MODULE = sys.modules[__name__]


def model_score(X):
    return MODEL.predict_proba(X)


class Stacked(BaseEstimator):
    def transform(self, X):
        return model_score(X)


class Scoring:
    def __init__(self, model):
        self.model = model

    def __call__(self, X):
        return self.model.predict_proba(X)


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(lambda X: model_score(X)[:, 1:]),
        FunctionTransformer(lambda X: X.apply(lambda row: MODEL.predict([row]), axis=1)),
        FunctionTransformer(lambda X, *, model=MODEL: model.predict(X)),
        FunctionTransformer(lambda X: HOLDER.model.predict(X)),
        FunctionTransformer(lambda X: THIS_MODULE.MODEL.predict(X)),
        FunctionTransformer(np.vectorize(model_score)),
        FunctionTransformer(Scoring(MODEL)),
        FunctionTransformer(WORDS.transform),
        Stacked(),
    ],
    ids=["helper", "inner", "keyword", "holder", "module", "wrapped", "callable", "vectoriser", "own class"],
)
def test_a_fitted_model_is_found_through_the_users_own_code(step):
    with pytest.raises(ValueError, match="stays fitted"):
        refuse_fitted_parts(GridSearchCV(make_pipeline(step, LogisticRegression()), {}))


class Wrapping(BaseEstimator):
    def fit(self, X, y):
        self.MODEL = LogisticRegression().fit(np.asarray(pd.get_dummies(X)), y)
        return self.MODEL


@pytest.mark.parametrize(
    "estimator",
    [
        Wrapping(),
        GridSearchCV(make_pipeline(MODEL), {"logisticregression": [MODEL]}),
        StackingClassifier([("fitted", MODEL)]),
        GradientBoostingClassifier(init=MODEL, warm_start=True).fit([[0], [1]], [0, 1]),
        make_pipeline(WORDS, FunctionTransformer(partial(pd.get_dummies, dtype=float)), MODEL),
        make_pipeline(FunctionTransformer(np.log1p), FunctionTransformer(with_gaps_and_dates), MODEL),
    ],
)
def test_what_a_clone_forgets_is_not_refused(estimator):
    refuse_fitted_parts(estimator)


class TestFitted:
    def test_it_is_used_as_it_was_at_the_fit(self, applicants, newcomers):
        X, y = newcomers
        model = by_name(LogisticRegression()).fit(X[["height", "region", "skill"]][:500], y[:500])
        encoder = fit(FittedOnOtherRows(model), *applicants)
        z = encoder.transform(X)
        assert gap(z, X.sex) <= 0.2
        assert roc_auc_score(y, z) > 0.82
        model[-1].coef_ *= -1
        assert np.array_equal(encoder.transform(X), z)

    def test_the_statement_survives_a_clone(self, applicants, newcomers):
        tree = by_name(DecisionTreeClassifier(random_state=0)).fit(*newcomers)
        encoder = fit(FittedOnOtherRows(tree), *applicants)
        X = applicants[0]
        assert np.array_equal(clone(encoder).fit(*applicants).transform(X), encoder.transform(X))

    @pytest.mark.parametrize("share", [0.3, 1.0])
    def test_a_bare_one_forgets_the_rows_that_it_saw(self, share, applicants):
        X, y = applicants
        new, seen = by_name(DecisionTreeClassifier(max_depth=6)), int(share * len(X))
        fitted = clone(new).fit(X[:seen], y[:seen])
        assert np.array_equal(fit(fitted, X, y).transform(X), fit(new, X, y).transform(X))

    @pytest.mark.parametrize(
        "holding",
        [
            FrozenEstimator,
            lambda model: CalibratedClassifierCV(make_pipeline(FrozenEstimator(model))),
            lambda model: CalibratedClassifierCV(FittedOnOtherRows(model)),
            lambda model: make_pipeline(FunctionTransformer(model.predict_proba), LogisticRegression()),
            lambda model: make_pipeline(
                FunctionTransformer(lambda X: model.predict_proba(X)[:, 1:]), LogisticRegression()
            ),
            lambda _: make_pipeline(FunctionTransformer(nn.Linear(2, 2)), LogisticRegression()),
        ],
        ids=["frozen", "nested", "stated of a part", "method", "closure", "module"],
    )
    def test_one_that_a_clone_would_keep_is_refused(self, holding, applicants):
        X, y = applicants
        model = by_name(LogisticRegression()).fit(X[:50], y[:50])
        with pytest.raises(ValueError, match=r"stays fitted.*FittedOnOtherRows"):
            fit(holding(model), X, y)

    def test_it_cannot_ask_for_a_group_that_is_not_seen(self, applicants, newcomers):
        model = FittedOnOtherRows(by_name(LogisticRegression()).fit(*newcomers))
        with pytest.raises(ValueError, match=r"fitted with 'sex'.*needs_sensitive=True"):
            fit(model, *applicants, needs_sensitive=False)


def test_gaps_filled_from_the_batch_are_refused(applicants):
    X, y = applicants
    filling = FunctionTransformer(lambda table: table.fillna(table.median()).fillna(0))
    X = X[["sex", "skill"]].assign(skill=X.skill.mask(X.index % 400 == 399))
    with pytest.raises(ValueError, match="another score alone"):
        fit(make_pipeline(filling, LogisticRegression()), X, y, needs_sensitive=False)


class Ranking(Spy):
    def decision_function(self, X):
        return X.skill.rank(pct=True)


@pytest.mark.parametrize(
    ("estimator", "params", "message"),
    [
        (LogisticRegression(), {"objective": "reconstruction"}, "levels because of your own estimator"),
        (LogisticRegression(), {"form": "gaussian"}, "levels because of your own estimator"),
        (LogisticRegression, {}, r"write LogisticRegression\(\)"),
        ("trees", {}, "must be a scikit-learn estimator"),
        (Ridge(), {}, "must be a classifier"),
        (nn.Linear(3, 2), {}, "must map 8 numbers a row to 2"),
        (nn.ParameterList([torch.ones(2)]), {}, "reset_parameters"),
        (make_pipeline(Ranking()), {}, "another score alone"),
        (DummyClassifier(strategy="stratified"), {}, "another score alone"),
        (make_pipeline(LogisticRegression()), {}, "a Pipeline, failed"),
    ],
)
def test_what_cannot_serve_is_named(estimator, params, message, applicants):
    with pytest.raises(ValueError, match=message):
        fit(estimator, *applicants, **params)
