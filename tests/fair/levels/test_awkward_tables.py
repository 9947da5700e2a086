"""Levels on tables with several rows a person, few different rows, or numbered classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from lagopt_fair import FairClassifier, FairEncoder, LimitWarning
from lagopt_fair._forms.levels.utility import Utility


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


def test_a_class_that_only_sealed_rows_have_does_not_shape_the_encoder():
    X, y = table(2_000)
    fitted = encoder({"parity_gap": 0.2}).fit(X, y)
    sealed = fitted._problem(X, y, None)[1].split.sealed
    other = encoder({"parity_gap": 0.2}).fit(X, y.mask(y.index == sealed[0], -1))
    assert np.array_equal(other.transform(X), fitted.transform(X))


def test_sure_labels_of_several_classes_use_their_limit():
    X, _ = table(6_000)
    X = X.assign(a=X.a + (X.sex == "m"))
    y = np.digitize(X.a, [0.3, 1.3])
    z = encoder({"parity_gap": 0.25}).fit(X, y).transform(X)[:, 0]
    assert 0.15 < pd.crosstab(X.sex, z, normalize="index").diff().abs().sum().sum() / 2 < 0.25
    assert (z == y).mean() > 0.8


def test_many_small_groups_get_an_even_split():
    X, y = table(4_000)
    X = X.assign(sex=[f"g{row % 20}" for row in X.index])
    assert roc_auc_score(y, encoder({"parity_gap": 0.35}).fit(X, y).transform(X)) > 0.65


@pytest.mark.parametrize(("usual", "is_empty"), [(0.4, True), (0.001, False)])
def test_a_level_of_a_few_rows_is_of_use_only_for_a_rare_label(usual, is_empty):
    """It holds much of the score's variance either way."""
    random = np.random.default_rng(0)
    is_marked = random.random(50_000) < 0.02
    chance = np.where(is_marked, 0.95, usual * random.uniform(0.4, 1.6, len(is_marked)))
    y = (random.random(len(chance)) < chance) * 1
    assert Utility(chance[:, None], y[:, None], y).carries_nothing(is_marked * 1) == is_empty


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
