"""FairEncoder among the tools that people use it with."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from fairlearn.metrics import MetricFrame, selection_rate
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from lagopt import DescentAscent
from lagopt_fair import FairEncoder

_BY_POSITION = "With no id column a row's noise follows its position, so that equal rows differ."
EXCEPTIONS = {
    "check_methods_sample_order_invariance": _BY_POSITION,
    "check_methods_subset_invariance": _BY_POSITION,
    "check_n_features_in_after_fitting": "It fits on fewer than 20 rows, too few to hold some out.",
    "check_estimators_pickle": "It blanks two sensitive values, which is an error.",
}


def brief(sensitive=None, steps=60, **params):
    solver = DescentAscent(lr=2e-2, steps=steps, repairs=0)
    return FairEncoder(sensitive, {"rate": 50}, n_components=2, solver=solver, random_state=0, **params)


@pytest.fixture(scope="module")
def people(make_people):
    table, hired = make_people(600)
    return table.drop(columns="sex"), hired, table.sex


@pytest.fixture(scope="module")
def fitted(people):
    X, _, sex = people
    return brief().fit(X, sensitive_features=sex)


@pytest.mark.filterwarnings("ignore::lagopt_fair.LimitWarning", "ignore::lagopt_fair.TableWarning")
@estimator_checks.parametrize_with_checks(
    [brief("x0", steps=2, continuous="x0", on_unmet="warn")], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::lagopt_fair.LimitWarning")
@pytest.mark.parametrize("check", [name for name, why in EXCEPTIONS.items() if why == _BY_POSITION])
def test_with_ids_the_checks_of_order_pass_too(check):
    getattr(estimator_checks, check)(
        "FairEncoder", brief("x0", steps=2, continuous="x0", id_column="x1", on_unmet="warn")
    )


def test_clone_pickle_and_joblib_give_the_same_z(fitted, people, tmp_path):
    X, _, sex = people
    joblib.dump(fitted, tmp_path / "encoder.joblib")
    copies = [
        clone(fitted).fit(X, sensitive_features=sex),
        pickle.loads(pickle.dumps(fitted)),
        joblib.load(tmp_path / "encoder.joblib"),
    ]
    for each in copies:
        np.testing.assert_array_equal(
            each.transform(X, sensitive_features=sex), fitted.transform(X, sensitive_features=sex)
        )


def test_a_target_that_the_fit_did_not_see_does_not_stop_a_score(people):
    X, hired, sex = people
    encoder = brief().fit(X, hired, sensitive_features=sex)
    assert encoder.score(X, hired.str.upper() + "?!", sensitive_features=sex) == encoder.score(
        X, sensitive_features=sex
    )


def test_polars_gives_the_same_z_as_pandas(fitted, people):
    X, hired, sex = people
    z = brief().fit_transform(
        pl.from_pandas(X), pl.from_pandas(hired), sensitive_features=pl.from_pandas(sex)
    )
    np.testing.assert_array_equal(z, fitted.transform(X, sensitive_features=sex))


def test_set_output_keeps_the_index_and_names_the_columns(fitted, people):
    X, _, sex = (part.iloc[::-3] for part in people)
    encoder = pickle.loads(pickle.dumps(fitted))
    z = encoder.set_output(transform="pandas").transform(X, sensitive_features=sex)
    assert list(z.columns) == list(encoder.get_feature_names_out(X.columns)) == ["z0", "z1"]
    pd.testing.assert_index_equal(z.index, X.index)
    as_polars = encoder.set_output(transform="polars").transform(X, sensitive_features=sex)
    np.testing.assert_array_equal(as_polars.to_numpy(), z.to_numpy())
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        encoder.get_feature_names_out(["height"])


def test_an_array_has_no_feature_names_and_must_keep_its_width(people):
    X, sex = people[0][["height", "score"]].to_numpy(), people[2]
    encoder = brief().fit(X, sensitive_features=sex)
    assert (encoder.n_features_in_, hasattr(encoder, "feature_names_in_")) == (2, False)
    with pytest.raises(ValueError, match="X has 3 features, but FairEncoder is expecting 2"):
        encoder.transform(np.c_[np.arange(len(X)), X], sensitive_features=sex)


def test_a_pipeline_routes_sensitive_features_and_its_results_go_into_a_metric_frame(people):
    X, hired, sex = people
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(brief(), LogisticRegression()).fit(X, hired, sensitive_features=sex)
        decisions = pipeline.predict(X, sensitive_features=sex)
    rates = MetricFrame(
        metrics=selection_rate, y_true=hired == "yes", y_pred=decisions == "yes", sensitive_features=sex
    )
    assert rates.by_group["F"] == (decisions[sex == "F"] == "yes").mean()
    assert (decisions == hired).mean() > 0.7


def test_a_search_and_cross_validation_route_sensitive_features(people):
    X, hired, sex = people
    with sklearn.config_context(enable_metadata_routing=True):
        grid = {"limits": [{"rate": 0.5}, {"rate": 50}]}
        search = GridSearchCV(brief(on_unmet="warn", steps=200), grid, cv=2, error_score="raise")
        search.fit(X, sensitive_features=sex)
        pipeline = make_pipeline(brief(), LogisticRegression())
        found = cross_validate(
            pipeline, X, hired, cv=2, params={"sensitive_features": sex}, error_score="raise"
        )
    assert search.best_params_ == {"limits": {"rate": 50}}
    assert found["test_score"].min() > 0.7


def test_named_sensitive_columns_need_no_routing_even_with_a_scorer(people):
    X, hired, sex = people
    pipeline = make_pipeline(brief("sex"), LogisticRegression())
    found = cross_validate(pipeline, X.assign(sex=sex), hired, cv=2, scoring="roc_auc", error_score="raise")
    assert found["test_score"].min() > 0.75


def test_columns_are_found_by_name_even_if_some_names_are_numbers(people):
    X, sex = people[0][["height", "score"]].set_axis(["height", 2020], axis=1), people[2]
    encoder = brief().fit(X, sensitive_features=sex)
    np.testing.assert_array_equal(
        encoder.transform(X[[2020, "height"]], sensitive_features=sex),
        encoder.transform(X, sensitive_features=sex),
    )
