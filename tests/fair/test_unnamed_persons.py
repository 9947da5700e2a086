"""Persons with several rows are noticed however they show, and honest tables are not taken for them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from lagopt_fair import FairClassifier
from lagopt_fair.datasets import load_adult


def fit(X, y, sensitive="sex", **params):
    limits = {"parity_gap": 0.4}
    classifier = FairClassifier(sensitive, limits, estimator=LogisticRegression(), random_state=0, **params)
    return classifier.fit(X, np.asarray(y))


def is_met(classifier):
    return classifier.verdict_["parity_gap"].met


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(800)


@pytest.fixture(scope="module")
def visits(people):
    """No cell but the sex stays the same from one visit to the next."""
    person = np.arange(200).repeat(4)
    return people[0].assign(sex=people[0].sex.to_numpy()[person]), people[1], person


@pytest.mark.parametrize("name", ["EmployeeNumber", "EMPLOYEENUMBER", "EmpNo", "id_client", "Borrower"])
def test_an_id_is_known_by_its_usual_names(visits, name):
    X, y, person = visits
    with pytest.raises(ValueError, match=f'tell persons apart.*id_column="{name}"'):
        fit(X.assign(**{name: person}), y)


def test_the_id_of_a_row_does_not_hide_that_of_its_person(visits):
    X, y, person = visits
    with pytest.raises(ValueError, match="\"customer_id\" in place of 'application_id'"):
        fit(X.assign(customer_id=person, application_id=X.index), y, id_column="application_id")


def test_an_id_in_the_index_is_noticed(visits):
    X, y, person = visits
    with pytest.raises(ValueError, match=r"index of X.*reset_index"):
        fit(X.assign(employee=person, month=X.index % 4).set_index(["employee", "month"]), y)


def test_copies_are_noticed_by_the_index_or_by_a_column_of_many_values(people):
    X, y = people
    rows = np.concatenate([X.index, np.random.default_rng(0).choice(X.index[y == "yes"], 300)])
    with pytest.raises(ValueError, match=r"index of X.*oversampling"):
        fit(X.iloc[rows], y.iloc[rows])
    X = X.assign(pay=np.random.default_rng(0).normal(size=len(X)))
    with pytest.raises(ValueError, match=r"same 'pay'.*oversampling"):
        fit(X.iloc[rows].reset_index(drop=True), y.iloc[rows])


def test_first_names_and_shared_codes_are_no_persons(people):
    X, y = people
    random = np.random.default_rng(0)
    codes = {name: random.integers(110, size=len(X)) for name in ("zip_code", "manager_id", "product_id")}
    first_name = X.sex + pd.Series(random.integers(70, size=len(X))).map(lambda at: "a" * (at + 1))
    X = X.assign(**codes, first_name=first_name)
    assert is_met(fit(X, y, types=dict.fromkeys([*codes, "first_name"], "drop")))


def test_two_sorted_tables_that_keep_their_indexes_are_no_copies(people):
    X = people[0].assign(hired=people[1])
    X = pd.concat([part.sort_values("sex", ignore_index=True) for part in (X[:400], X[400:])])
    assert is_met(fit(X.drop(columns="hired"), X.hired))


def test_an_age_that_settles_the_group_is_no_person(people):
    X, y = people
    age = np.random.default_rng(0).integers(18, 80, len(X))
    assert is_met(fit(X[["score"]].assign(age=age, born=2026 - age, is_old=age > 50), y, "is_old"))


def test_a_sampling_weight_that_follows_the_group_is_no_person():
    table = load_adult()[0][["sex", "fnlwgt", "race", "education-num", "income"]][:8_000]
    assert is_met(fit(table.drop(columns="income"), table.income))
