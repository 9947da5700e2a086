"""The four compositions, and MMD as a limit of FairEncoder."""

from functools import partial

import numpy as np
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, LimitNotMetError, TableWarning, information
from lagopt_fair.methods import edwards_storkey, laftr, vfae, zemel


def fit(method, X, y=None, steps=200, sensitive="sex", dimensions=2):
    solver = DescentAscent(lr=method.lr, steps=steps, tolerance=None, repairs=0)
    return method.fit(X, y, sensitive=sensitive, n_components=dimensions, solver=solver, random_state=0)


@pytest.mark.parametrize(
    ("make", "lambda2", "penalty"),
    [
        (partial(zemel, objective="label"), 1, "prototype_parity"),
        (partial(edwards_storkey, objective="label"), 5, "leakage"),
        (laftr, 1, "adversary_gap"),
        (partial(vfae, objective={"reconstruction": 1, "label": 20}), 300, "mmd"),
    ],
    ids=["zemel", "edwards_storkey", "laftr", "vfae"],
)
def test_a_larger_multiplier_lowers_what_it_penalises(make_people, make, lambda2, penalty):
    X, y = make_people(2_000)
    # With a dimension that the label has no use for, a deterministic encoder can outrun its adversary.
    dimensions = 2 if penalty == "prototype_parity" else 1
    free, penalised = (fit(make(each), X, y, dimensions=dimensions).solution for each in (0, lambda2))
    before, after = (float(each.constraints[penalty].estimate.value) for each in (free, penalised))
    assert after < before / 2
    assert float(penalised.constraints[penalty].multiplier) == lambda2
    assert not penalised.feasible


@pytest.mark.parametrize("make", [zemel, vfae])
def test_new_rows_of_six_groups_get_the_same_z_at_each_call(make_people, make):
    fitted = fit(make(1), make_people(600)[0], steps=5, sensitive=["sex", "region"])
    new = make_people(50, seed=1)[0]
    z = fitted.transform(new)
    assert z.shape == (50, 2)
    assert np.array_equal(z, fitted.transform(new))
    assert (set(z.flat) == {0, 1}) == (make is zemel)


def test_vfae_holds_the_rates_multiplier_at_1_and_a_method_can_be_fitted_twice(make_people):
    method, X = vfae(3), make_people(300)[0]
    first, second = fit(method, X, steps=5), fit(method, X, steps=5)
    assert first.solution.constraints["rate"].multiplier == 1
    assert np.array_equal(first.transform(X), second.transform(X))


def test_a_method_codes_the_table_as_the_estimator_does_from_the_training_rows_alone(make_people):
    X = make_people(300)[0]
    encoder = FairEncoder("sex", {"rate": np.inf}, solver=DescentAscent(steps=30), random_state=0).fit(X)
    assert fit(vfae(1), X, steps=5).task.schema == encoder.fitted_.task.schema


def test_a_label_inside_the_table_is_left_out_of_z(make_people):
    X, y = make_people(300)
    with pytest.warns(TableWarning, match="holds the label"):
        fitted = fit(zemel(1, objective="label"), X.assign(hired=y), y, steps=5)
    assert len(fitted.transform(X)) == 300


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: fit(laftr(1), X, y, sensitive="region"), "two groups apart, and there are 3"),
        (lambda X, y: fit(laftr(1), X), "needs a label"),
        (lambda X, y: laftr(1, "EO"), "one of parity, odds, opportunity"),
        (
            lambda X, y: fit(laftr(1, "odds", objective="reconstruction"), X, y.where(X.index > 0)),
            "is missing in 1",
        ),
        (lambda X, y: zemel(-1), "must be 0 or more"),
        (lambda X, y: fit(zemel(1), X[:5]), "20 or more rows"),
        (lambda X, y: FairEncoder("height", {"mmd": 0.1}, continuous="height").fit(X), "kept continuous"),
        (lambda X, y: FairEncoder("sex", {"mmd:sex": 0.1}).fit(X), "can be narrowed to some. Write 'mmd'"),
    ],
)
def test_bad_input_is_named(make_people, call, message):
    with pytest.raises(ValueError, match=message):
        call(*make_people(300))


def test_mmd_is_a_measured_limit_with_a_learned_multiplier(make_people):
    X, y = make_people(4_000)
    solver = DescentAscent(steps=300, repairs=1)
    free, limited = (
        FairEncoder("sex", {"mmd": limit}, objective="label", n_components=2, solver=solver, random_state=0)
        .fit(X, y)
        .verdict_["mmd"]
        for limit in (np.inf, 0.06)
    )
    assert free.estimate > 0.06 >= limited.value > limited.estimate
    assert limited.kind == "measured"


def test_an_mmd_limit_with_no_rate_keeps_its_noise(make_people):
    X, solver = make_people(2_000)[0], DescentAscent(lr=2e-2, steps=400, repairs=0)

    def rate_under(limits):
        encoder = FairEncoder("sex", limits, n_components=3, solver=solver, random_state=0).fit(X)
        assert list(encoder.verdict_) == list(limits)
        return information(encoder, X).rate

    assert rate_under({"mmd": 0.2}) < 3.5
    assert rate_under({"mmd": 0.2, "rate": np.inf}) > 7


def test_too_few_rows_cannot_meet_a_small_mmd_even_with_pure_noise(make_people):
    encoder = FairEncoder("sex", {"mmd": 0.01}, solver=DescentAscent(steps=20, repairs=0), random_state=0)
    with pytest.raises(LimitNotMetError, match="mmd reached"):
        encoder.fit(make_people(200)[0])
