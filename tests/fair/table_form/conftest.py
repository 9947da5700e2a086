import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from lagopt_fair import FairEncoder


@pytest.fixture(scope="session")
def fit():
    def fitted(table, limits, y=None, sensitive="sex", **params):
        return FairEncoder(sensitive, limits, form="table", random_state=0, **params).fit(table, y)

    return fitted


@pytest.fixture(scope="session")
def outside_leakage():
    """The nats that trees, or a lookup of exact values, find in one half of a release from the other."""

    def found(release, group):
        half, group = len(release) // 2, np.asarray(group).astype(str)
        ranks = release.apply(lambda column: pd.factorize(column, sort=True)[0])
        coder = TargetEncoder(smooth=1.0, cv=KFold(shuffle=True, random_state=0))
        probes = [
            HistGradientBoostingClassifier(max_depth=4, early_stopping=True, random_state=0),
            make_pipeline(coder, LogisticRegression()),
        ]
        shares = np.unique(group[half:], return_counts=True)[1] / len(group[half:])
        guesses = (each.fit(ranks[:half], group[:half]).predict_proba(ranks[half:]) for each in probes)
        return -shares @ np.log(shares) - min(log_loss(group[half:], each) for each in guesses)

    return found


@pytest.fixture(scope="session")
def unchanged():
    """The share of each released column's cells that are the table's own."""

    def shares(release, table):
        before = table[release.columns].astype(object)
        return ((release.astype(object) == before) | (release.isna() & before.isna())).mean()

    return shares
