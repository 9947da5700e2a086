"""Which earlier steps of a pipeline count as having learned the labels."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from lagopt_fair import FairClassifier


class RateByRegion:
    def fit(self, X, y):
        self.rates_ = (y == "yes").groupby(X.region).mean()
        return self

    def transform(self, X):
        return X.assign(region=X.region.map(self.rates_))


class TaggedRateByRegion(RateByRegion, TransformerMixin, BaseEstimator):
    pass


class WithOptionalLabel(TaggedRateByRegion):
    def fit(self, X, y=None):
        return super().fit(X, y)


class Rounded(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        return X.round()


def after(step):
    limits = {"parity_gap": 0.4}
    return make_pipeline(step, FairClassifier("sex", limits, estimator=LogisticRegression(), random_state=0))


@pytest.mark.parametrize("step", [RateByRegion, TaggedRateByRegion, WithOptionalLabel])
def test_a_users_own_step_that_reads_the_labels_is_refused(make_people, step):
    with pytest.raises(ValueError, match=f"{step.__name__}.*learned from the labels.*no use for y"):
        after(step()).fit(*make_people(800))


def test_one_that_only_takes_them_passes(make_people):
    assert cross_val_score(after(Rounded()), *make_people(1600), cv=2, error_score="raise").min() > 0.65


def test_an_imputer_passes_whatever_its_model(make_people):
    X, y = make_people(800)
    imputer = make_column_transformer(
        (IterativeImputer(BayesianRidge()), ["height", "score"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    X = X.assign(height=X.height.where(np.arange(len(X)) % 10 > 0))
    assert after(imputer.set_output(transform="pandas")).fit(X, y)[-1].verdict_["parity_gap"].met
