"""An argument with the table's index in another order is aligned or refused, and never paired by position."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from lagopt import DescentAscent
from lagopt_fair import (
    Encoder,
    FairEncoder,
    Task,
    audit,
    group_gaps,
    information,
    methods,
    sweep,
    write_report,
)

BRIEFLY = DescentAscent(steps=5, repairs=0)
pytestmark = pytest.mark.filterwarnings("ignore:.*carries nothing")


def shuffled(rows, seed=0):
    return rows.sample(frac=1, random_state=seed)


@pytest.fixture(scope="module")
def people(make_people):
    table, hired = make_people(200)
    table = table.assign(hired=hired).set_axis([f"p{number}" for number in range(200)])
    return table.drop(columns=["sex", "hired"]), table.hired, table.sex


@pytest.fixture(scope="module")
def encoder(people):
    X, y, sex = people
    encoder = FairEncoder(
        limits={"rate": 50},
        objective="label",
        n_components=2,
        solver=BRIEFLY,
        on_unmet="warn",
        random_state=0,
    )
    return encoder.fit(X, y, sensitive_features=sex)


def written(write, path):
    write(path)
    return path.read_text()


def method_z(X, y, sex):
    table, method = X.assign(sex=sex), methods.Method(Encoder, "label", [])
    return method.fit(table, y, sensitive="sex", solver=BRIEFLY, random_state=0).transform(table)


ENTRIES = {
    "fit_transform": lambda e, X, y, u, _: clone(e).fit_transform(X, y, sensitive_features=u),
    "transform": lambda e, X, y, u, _: e.transform(X, sensitive_features=u.to_frame()),
    "a dict": lambda e, X, y, u, _: e.transform(X, sensitive_features={"sex": u}),
    "score": lambda e, X, y, u, _: e.score(X, y, sensitive_features=u),
    "write_release": lambda e, X, y, u, path: written(
        lambda to: e.write_release(X, to, sensitive_features=u), path
    ),
    "workable_limits": lambda e, X, y, u, _: e.workable_limits(X, y, sensitive_features=u),
    "sweep": lambda e, X, y, u, _: sweep(e, {"rate": [50]}, X, y, sensitive_features=u).table.to_dict(),
    "information": lambda e, X, y, u, _: information(
        e, X, sensitive_features=u, reference=X, reference_sensitive_features=u
    ),
    "write_report": lambda e, X, y, u, path: written(
        lambda to: write_report(e, X, y, to, sensitive_features=u), path
    ),
    "group_gaps": lambda e, X, y, u, _: group_gaps(X.height > 170, u, y),
    "Task": lambda e, X, y, u, _: Task.learn(X.assign(sex=u), ["sex"], y).counts.numpy(),
    "Method": lambda e, X, y, u, _: method_z(X, y, u),
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_labels_in_another_order_are_aligned(encoder, people, tmp_path, entry):
    X, y, sex = people
    expected = ENTRIES[entry](encoder, X, y, sex, tmp_path / "out.csv")
    found = ENTRIES[entry](encoder, X, shuffled(y, 1), shuffled(sex), tmp_path / "out.csv")
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_shuffled_table_beside_row_numbers_is_refused(encoder, people, tmp_path, entry):
    X, y, sex = (each.reset_index(drop=True) for each in people)
    with pytest.raises(ValueError, match=r"in another order.*reset_index.*\.to_numpy\(\).*\.loc\["):
        ENTRIES[entry](encoder, shuffled(X), y, sex, tmp_path / "out.csv")


def test_an_audit_aligns_the_groups_and_checks_the_label_and_ids(people):
    _, y, sex = people
    z = (sex == "M") + np.random.default_rng(0).normal(0, 0.01, len(sex))
    assert audit(z, shuffled(sex)).findings["parity_gap"].value > 0.9
    numbered = z.reset_index(drop=True)
    for name in ("y", "ids"):
        with pytest.raises(ValueError, match=f"{name} has the index labels of z in another order"):
            audit(numbered, sex.to_numpy(), **{name: shuffled(y.reset_index(drop=True))})


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(200, name="id"),
        pd.Index(range(0, 400, 2)),
        pd.date_range("2020", periods=200),
        pd.MultiIndex.from_product([list("ab"), range(100)]),
    ],
)
def test_any_kind_of_label_is_aligned(people, index):
    X, y, sex = (each.set_axis(index) for each in people)
    assert group_gaps(X.height > 170, shuffled(sex), shuffled(y, 1)) == group_gaps(X.height > 170, sex, y)


@pytest.mark.parametrize("index", [pd.RangeIndex(200), pd.Index(range(1000, 1400, 2))])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sex: sex.rename(index=str), "they differ in type"),
        (lambda sex: sex.rename({sex.index[5]: -1}), "1 of them differ"),
        (lambda sex: sex.rename({sex.index[5]: -1}).rename(index=str), "1 of them differ"),
    ],
)
def test_nearly_the_same_labels_are_refused_in_another_order_only(people, index, change, message):
    X, y, sex = (each.set_axis(index) for each in people)
    tall = X.height > 170
    assert group_gaps(tall, change(sex), y) == group_gaps(tall, sex, y)
    with pytest.raises(ValueError, match=f"labels of decisions in another order, but {message}"):
        group_gaps(tall, shuffled(change(sex)))
    with pytest.raises(ValueError, match=f"labels of sensitive_features in another order, but {message}"):
        group_gaps(tall.to_numpy(), shuffled(change(sex)), y)


@pytest.mark.parametrize("part", [lambda rows: rows.drop(index=5), lambda rows: shuffled(rows)[:180]])
def test_most_of_a_table_is_paired_by_position_with_an_argument_that_was_reset(people, part):
    X, y, sex = (part(each.reset_index(drop=True)) for each in people)
    assert group_gaps(X.height > 170, sex.reset_index(drop=True), y) == group_gaps(X.height > 170, sex, y)


def test_repeated_labels_in_another_order_are_refused(people):
    X, _, sex = (each.set_axis([*range(100), *range(100)]) for each in people)
    assert group_gaps(X.height > 170, sex).parity == group_gaps(X.height > 170, sex.to_numpy()).parity
    with pytest.raises(ValueError, match="some labels repeat"):
        group_gaps(X.height > 170, shuffled(sex))


def test_two_arguments_in_different_orders_are_refused_beside_an_array(people):
    X, y, sex = people
    with pytest.raises(ValueError, match="y has the index labels of sensitive_features in another order"):
        group_gaps((X.height > 170).to_numpy(), sex, shuffled(y))


def test_unrelated_indexes_and_arrays_are_paired_by_position(encoder, people):
    X, _, sex = (each.reset_index(drop=True)[::2] for each in people)
    z = encoder.transform(X, sensitive_features=sex)
    np.testing.assert_array_equal(encoder.transform(X, sensitive_features=sex.reset_index(drop=True)), z)
    relabelled = sex.set_axis(np.random.default_rng(0).permutation(100))
    np.testing.assert_array_equal(encoder.transform(X.to_dict("list"), sensitive_features=relabelled), z)


def test_an_array_has_no_index_to_disagree_with(people):
    X, _, sex = (shuffled(each.reset_index(drop=True)) for each in people)
    array = X[["height", "score"]].to_numpy()
    encoder = FairEncoder(limits={"rate": 50}, solver=BRIEFLY, on_unmet="warn", random_state=0)
    z = encoder.fit_transform(array, sensitive_features=sex)
    np.testing.assert_array_equal(encoder.transform(array, sensitive_features=sex.to_numpy()), z)
