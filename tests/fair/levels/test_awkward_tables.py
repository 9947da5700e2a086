"""Levels on tables with several rows a person, few different rows, or numbered classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from lagopt_fair import FairClassifier, FairEncoder, LimitWarning


def table(rows):
    random = np.random.default_rng(0)
    sex = random.integers(0, 2, rows)
    X = pd.DataFrame({"a": random.normal(size=rows) + 0.5 * sex, "b": random.choice(list("xyz"), rows)})
    return X.assign(sex=np.array(["f", "m"])[sex]), pd.Series((X.a + random.normal(size=rows) > 0.3) * 1)


def encoder(limits, **params):
    return FairEncoder("sex", limits, objective="label", random_state=0, **params)


@pytest.mark.parametrize(("visits", "days"), [(8, 8), (100, 1)])
def test_a_persons_other_rows_do_not_give_their_label_away(tmp_path, visits, days):
    def people(seed, size=400):
        random = np.random.default_rng(seed)
        X = pd.DataFrame(random.normal(size=(size, 4)), columns=list("abcd"))
        X = X.assign(
            id=range(size), sex=random.choice(["f", "m"], size), y=X.a > 2 * random.normal(size=size)
        )
        X = X.loc[X.index.repeat(visits)].reset_index(drop=True)
        return X.assign(day=X.index % days), X.y

    (X, y), (new, new_y) = people(0), people(1)
    X, new = X.drop(columns="y"), new.drop(columns="y")
    with pytest.warns(LimitWarning, match="several rows"):
        fitted = encoder({"parity_gap": 0.3}, id_column="id").fit(X, y)
    z = fitted.transform(X)
    assert roc_auc_score(y, z) == pytest.approx(roc_auc_score(new_y, fitted.transform(new)), abs=0.1)
    fitted.save(tmp_path / "encoder")
    assert (FairEncoder.load(tmp_path / "encoder").transform(X.assign(id=X.index + 7)) == z).all()


def test_a_narrow_table_keeps_its_one_fair_split():
    X, y = table(2_500)
    X = X.assign(a=X.a > 0)
    fitted = encoder({"parity_gap": 0.2}).fit(X, y)
    assert roc_auc_score(y, fitted.transform(X)) > 0.6


def test_whole_numbers_with_steps_between_are_classes():
    X, _ = table(3_000)
    code = 100 + 10 * pd.qcut(X.a, 14, labels=False)
    assert "opportunity_gap" in encoder({"opportunity_gap": 0.5}).workable_limits(X, code)


@pytest.mark.parametrize("seed", range(3))
def test_a_table_that_is_already_fair_keeps_its_score_without_the_group(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(3_000, 3)), columns=list("abc")).assign(
        sex=random.integers(0, 2, 3_000)
    )
    y = (X.a + random.logistic(size=len(X)) > 0) * 1
    assert FairClassifier("sex", {"parity_gap": 0.2}, random_state=0).fit(X, y).score(X, y) > 0.64
