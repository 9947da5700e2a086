import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from torch import nn

from lagopt import DescentAscent, Problem
from lagopt_fair import (
    Encoder,
    FairEncoder,
    Leakage,
    LimitNotMetError,
    LimitWarning,
    Rate,
    Reconstruction,
    Task,
)

QUICK = DescentAscent(lr=2e-2, steps=300, repairs=1)
SHORT = DescentAscent(lr=2e-2, steps=80, repairs=0)


def quick(limits, sensitive="sex", **params):
    return FairEncoder(sensitive, limits, **{"solver": QUICK, "random_state": 0, "n_components": 3, **params})


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(3000)


@pytest.fixture(scope="module")
def fitted(people):
    return quick({"rate": 3, "leakage": 0.05}).fit(people[0])


def test_sex_can_be_guessed_before_and_hardly_after_while_the_rest_is_kept(fitted, make_people):
    new, _ = make_people(3000, seed=1)
    z = fitted.transform(new)

    def guessed(features, target):
        return LogisticRegression().fit(features[:2000], target[:2000]).score(features[2000:], target[2000:])

    assert z.shape == (3000, 3)
    assert guessed(np.c_[new.height - 170, new.job == "nurse"], new.sex) > 0.85
    assert guessed(z, new.sex) < 0.64
    assert guessed(z, new.graduate) > 0.8


def test_the_verdict_says_how_each_limit_was_judged(fitted):
    rate, leakage = fitted.verdict_["rate"], fitted.verdict_["leakage"]
    assert (rate.kind, rate.limit, rate.met) == ("measured", 3, True)
    assert (leakage.kind, leakage.limit, leakage.met) == ("audited", 0.05, True)
    assert leakage.estimate <= leakage.value <= 0.05
    assert leakage.value == pytest.approx(leakage.interval[1])
    assert {"trees", "network"} <= leakage.probes.keys()
    assert leakage.on_training_rows is not None


def test_the_score_of_independent_coins_is_their_entropy_less_what_z_carries():
    coins = pd.DataFrame(np.random.default_rng(0).random((2000, 5)) < 0.5, columns=[*"abcd", "sex"])
    score = quick({"rate": 0.5}).fit(coins).score(coins)
    assert -4 * np.log(2) < score < -4 * np.log(2) + 0.5


def test_a_seed_fixes_the_release_and_the_global_generators_are_left_alone(fitted, people):
    state, numpy_state = torch.get_rng_state(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    again = clone(fitted).fit_transform(people[0])
    assert torch.equal(torch.get_rng_state(), state)
    assert pickle.dumps(np.random.get_state()) == numpy_state  # noqa: NPY002
    np.testing.assert_array_equal(again, fitted.transform(people[0]))


def test_sensitive_features_can_be_passed_apart(people):
    X, sex = people[0].drop(columns="sex"), people[0].sex
    apart = quick({"rate": 2}, sensitive=None)
    z = apart.fit_transform(X, sensitive_features=sex.to_numpy())
    np.testing.assert_array_equal(z, quick({"rate": 2}).fit_transform(people[0]))
    with pytest.raises(ValueError, match="fitted with sensitive_features="):
        apart.transform(X)


def test_all_terms_compose_with_intersections_three_classes_and_one_kind_twice(people):
    X, _ = people
    y = pd.cut(X.score, [-9, -0.5, 0.5, 9], labels=["low", "middle", "high"])
    limits = {
        "C1": 4,
        "leakage:sex": 0.1,
        "leakage:region": 0.05,
        "I_EO": 0.3,
        "I_EOpp": 0.4,
        "accuracy": 0.7,
    }
    encoder = quick(limits, ["sex", "region"], objective={"reconstruction": 1, "label": 2}).fit(X, y)
    assert list(encoder.verdict_) == list(limits)
    assert all(each.met for each in encoder.verdict_.values())
    assert encoder.verdict_["accuracy"].value >= 0.7


def test_limits_in_conflict_raise_or_warn_with_what_was_reached(people):
    encoder = quick({"rate": 0.05, "accuracy": 0.99}, solver=SHORT)
    with pytest.raises(
        LimitNotMetError, match=r"accuracy reached 0\.\d+ \(measured\), and must be >= 0.99"
    ) as raised:
        encoder.fit(*people)
    assert "these limits can be met: rate " in str(raised.value)
    assert not pickle.loads(pickle.dumps(raised.value)).verdict["accuracy"].met
    with pytest.raises(NotFittedError):
        encoder.transform(people[0])
    with pytest.warns(LimitWarning, match="Not every limit is met"):
        assert not encoder.set_params(on_unmet="warn").fit(*people).verdict_["accuracy"].met


def test_workable_limits_are_the_entropy_of_the_groups_and_the_rate_of_a_plain_autoencoder():
    bits = np.random.default_rng(0).random((2000, 2)) < 0.5
    table = pd.DataFrame({"sex": bits[:, 0], **{f"copy{index}": bits[:, 1] for index in range(8)}})
    found = quick({"rate": 0.1, "leakage": 0.1, "odds_leakage": 0.1}).workable_limits(table, bits[:, 0])
    assert found["leakage"] == pytest.approx(np.log(2), abs=0.01)
    assert found["odds_leakage"] == pytest.approx(0, abs=1e-9)
    assert np.log(2) < found["rate"] < 3


def test_noise_repairs_what_a_blind_adversary_missed(people):
    def blind(n_inputs, n_outputs):
        return nn.Sequential(nn.Threshold(1e9, 0.0), nn.Linear(n_inputs, n_outputs))

    limits = [Rate(5), Leakage(0.03, adversary=blind)]
    encoder = quick(limits, objective="label", solver=DescentAscent(steps=200, repairs=0)).fit(*people)
    assert encoder.history_["leakage_audit"].max() > 0.03
    assert encoder.fitted_.form.model.noise_share > 0
    assert 0.015 < encoder.verdict_["leakage"].value <= 0.03


def test_a_limit_that_only_noise_keeps_is_not_met(people):
    with pytest.raises(LimitNotMetError, match="carries nothing") as failure:
        quick({"rate": 0}, solver=SHORT).fit(people[0])
    assert (failure.value.verdict["rate"].value, failure.value.verdict["rate"].carries_nothing) == (0, True)


def test_a_fixed_multiplier_is_not_repaired(people):
    with pytest.warns(LimitWarning):
        encoder = quick({"rate": 0.5}, multipliers={"rate": 0.1}, on_unmet="warn").fit(people[0])
    assert encoder.verdict_["rate"].multiplier == pytest.approx(0.1)
    assert encoder.verdict_["rate"].value > 3


def test_networks_of_ones_own_are_used_and_not_changed(people):
    decoder = nn.Linear(3 + 2, 1 + 1 + 4 + 2 * 2)
    before = decoder.weight.clone()
    encoder = quick({"rate": 2}, network=nn.Linear, objective=Reconstruction(decoder)).fit(people[0])
    assert isinstance(encoder.fitted_.form.model.encoder.network, nn.Linear)
    assert encoder.history_["objective"].iloc[-1] < encoder.history_["objective"].iloc[0] - 1
    assert torch.equal(decoder.weight, before)


def test_the_terms_work_in_a_problem_of_ones_own(people):
    task = Task.learn(people[0], ["sex"])
    rows = task.rows(people[0])
    problem = Problem(
        Reconstruction(),
        constraints=[Rate(2), Leakage(0.1)],
        model=Encoder(task, 3),
        data=rows[600:].batches(shuffle=True),
        validation=rows[:600].batches(),
    )
    solution = problem.solve(DescentAscent(lr=2e-2, steps=500))
    assert solution.feasible
    assert solution.constraints["rate"].value > 1.6


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"limits": {"lekage": 0.1}}, "Did you mean 'leakage'"),
        ({"limits": {"leakage": -0.1}}, "must be 0 or more"),
        ({"limits": {"rate": float("nan")}}, "must be 0 or more"),
        ({"limits": {"rate": "10"}}, "needs a number"),
        ({"limits": {"parity_gap": 10}}, "For 10%, write 0.1"),
        ({"limits": {"odds_leakage": 0.1}}, "'odds_leakage' needs a label"),
        ({"limits": {"accuracy": 0.8}}, "'accuracy' needs a label"),
        ({"limits": {"leakage:job": 0.1}}, "Only a sensitive column"),
        ({"limits": {"rate:sex": 1}}, "only a leakage or a gap can be narrowed"),
        ({"limits": {"label": 1}}, "is an objective"),
        ({"limits": 0.1}, "limits must be a dict"),
        ({"objective": "label"}, "'label' needs a label"),
        ({"objective": "rate"}, "is a limit"),
        ({"objective": {"label": -1}}, "must be 0 or more"),
        ({"sensitive": "sexx"}, "nearest names are 'sex'"),
        ({"sensitive": None}, "Name the sensitive columns"),
        ({"n_components": 0}, "n_components must be"),
        ({"confidence": 95}, "confidence must be"),
        ({"device": "abacus"}, "cannot be used here"),
        ({"on_unmet": "ignore"}, "on_unmet must be"),
        ({"network": nn.Linear(2, 2)}, r"The encoder must map \d+ numbers a row to 20"),
        ({"id_column": "region"}, "only 3 different values"),
    ],
)
def test_bad_input_is_named_before_training(people, monkeypatch, params, message):
    monkeypatch.setattr("lagopt.Run.solve", lambda run: pytest.fail("training began"))
    with pytest.raises(ValueError, match=message):
        FairEncoder(**{"sensitive": "sex", **params}).fit(people[0])


def test_an_array_of_sensitive_features_is_not_taken_for_columns_of_an_array(people):
    X, u = people[0][["height", "score"]].to_numpy(), people[0][["sex", "region"]].to_numpy()
    encoder = quick({"rate": 50}, sensitive=None, solver=SHORT).fit(X, sensitive_features=u)
    assert list(encoder.columns_["column"]) == ["x0", "x1"]
    with pytest.raises(ValueError, match="fitted with sensitive_features="):
        encoder.transform(X)


def test_a_group_with_no_positive_row_does_not_stop_an_opportunity_audit(people):
    X, y = people
    X = X.assign(sex=X.sex.where((y == "yes") | (X.index % 9 > 0), "Z"))
    encoder = quick({"opportunity_leakage": 2}, solver=SHORT).fit(X, y)
    assert encoder.verdict_["opportunity_leakage"].value < np.log(2)


def test_more_steps_of_the_adversary_on_a_batch_go_no_further_than_one(people, monkeypatch):
    solvers = []

    def stop(problem, solver, **options):
        solvers.append(solver)
        raise InterruptedError

    monkeypatch.setattr(Problem, "start", stop)
    for steps in (1, 10):
        with pytest.raises(InterruptedError):
            FairEncoder("sex", [Leakage(0.1, steps=steps)]).fit(people[0])
    one, ten = solvers
    assert 10 * ten.adversary_lr == pytest.approx(one.adversary_lr)
