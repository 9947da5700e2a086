"""An estimator of the user's gets a later table as the fit's was written."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from lagopt_fair import FairClassifier


class Recorder(ClassifierMixin, BaseEstimator):
    got = None

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        Recorder.got.append(X)
        return X.skill


@pytest.fixture(scope="module")
def table(applicants):
    X, y = (each[:600] for each in applicants)
    rows = np.arange(len(X))
    day = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rows % 200, "D")).mask(rows % 13 == 0)
    return X.assign(
        region=X.region.mask(rows % 11 == 0, "?"),
        team=pd.Categorical(np.where(rows % 3, "Red", "Blue")),
        degree=np.where(rows % 2, "Yes", "No"),
        car=rows % 5 < 2,
        member=rows % 7 // 4,
        age=20 + rows % 41,
        price=[f"${row % 90}" for row in rows],
        wait=pd.to_timedelta(rows % 50, "h"),
        day=day,
        zoned=day.dt.tz_localize("Europe/Paris"),
        date=day.dt.date,
        written=day.dt.strftime("%d/%m/%Y"),
        year=2025,
        empty=np.nan,
    ), y


def respelled(X):
    return X.assign(
        sex=" " + X.sex.str.lower(),
        region=X.region.str.upper().mask(X.region == "?").astype("category"),
        team=X.team.astype(str).str.lower(),
        degree=X.degree == "Yes",
        car=X.car.astype(int),
        member=np.where(X.member, "yes", "no"),
        age=X.age.astype(str),
        price=X.price.str[1:].astype(float),
        wait=X.wait.dt.total_seconds(),
        day=X.day.dt.strftime("%d %b %Y"),
        zoned=X.zoned.dt.tz_convert("UTC"),
        date=X.day,
        written=X.day,
        year=2026,
    ).drop(columns="empty")


def fit(estimator, X, y):
    params = {"estimator": estimator, "needs_sensitive": True, "random_state": 0}
    return FairClassifier("sex", {"parity_gap": 0.6}, **params).fit(X, y)


def test_a_pipeline_gets_the_spellings_and_dtypes_of_the_fit(table):
    X, y = table
    Recorder.got = []
    classifier = fit(make_pipeline(Recorder()), X, y)
    for later in (X, respelled(X)):
        Recorder.got = []
        classifier.predict(later)
        pd.testing.assert_frame_equal(pd.concat(Recorder.got).sort_index(), X)


def test_a_row_keeps_its_fold_however_it_is_written(table):
    """In another fold, a tree would know the row's label."""
    X, y = table
    classifier = fit(DecisionTreeClassifier(), X, y)
    later = respelled(X).astype({"height": "float32"}).drop(columns="year")
    assert np.array_equal(classifier.predict(later), classifier.predict(X))


def test_new_values_and_gaps_reach_a_pipeline(table):
    X, y = table
    Recorder.got = []
    classifier = fit(make_pipeline(Recorder()), X, y)
    Recorder.got = []
    classifier.predict(X[:1].assign(region="West", team="Green", car=None, member=None, age=30.5))
    row = Recorder.got[0].iloc[0]
    assert (row.region, row.age) == ("West", 30.5)
    assert row[["team", "car", "member"]].isna().all()
