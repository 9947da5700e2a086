import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from lagopt_fair import FairEncoder


@pytest.fixture(scope="session")
def fit():
    def fitted(table, limits, y=None, sensitive="sex", **params):
        return FairEncoder(sensitive, limits, form="table", random_state=0, **params).fit(table, y)

    return fitted


def _looked_up(known, group, others):
    """Cross-fitted here, since scikit-learn 1.8 and 1.9 share no way to seed `TargetEncoder`'s own folds."""

    def coded(learning, rows):
        return TargetEncoder(smooth=1.0).fit(known.iloc[learning], group[learning]).transform(rows)

    crossed = np.concatenate([coded(rest, known.iloc[fold]) for rest, fold in KFold().split(known)])
    return LogisticRegression().fit(crossed, group).predict_proba(coded(slice(None), others))


@pytest.fixture(scope="session")
def outside_leakage():
    """The nats that trees, or a lookup of exact values, find in one half of a release from the other."""

    def found(release, group):
        half, group = len(release) // 2, np.asarray(group).astype(str)
        ranks = release.apply(lambda column: pd.factorize(column, sort=True)[0])
        known, others = ranks[:half], ranks[half:]
        trees = HistGradientBoostingClassifier(max_depth=4, early_stopping=True, random_state=0)
        guesses = [
            trees.fit(known, group[:half]).predict_proba(others),
            _looked_up(known, group[:half], others),
        ]
        shares = np.unique(group[half:], return_counts=True)[1] / len(group[half:])
        return -shares @ np.log(shares) - min(log_loss(group[half:], each) for each in guesses)

    return found


@pytest.fixture(scope="session")
def unchanged():
    """The share of each released column's cells that are the table's own."""

    def shares(release, table):
        before = table[release.columns].astype(object)
        return ((release.astype(object) == before) | (release.isna() & before.isna())).mean()

    return shares
