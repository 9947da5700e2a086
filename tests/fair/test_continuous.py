"""A sensitive column that is kept continuous."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Task, audit, write_report
from lagopt_fair._features import membership


def workers(rows, seed=0):
    generator = np.random.default_rng(seed)
    age, skill = generator.uniform(18, 70, rows), generator.normal(size=rows)
    return pd.DataFrame(
        {
            "age": age.round(1),
            "sex": generator.choice(["F", "M"], rows),
            "tenure": (age - 18) * generator.uniform(0.5, 1, rows),
            "score": skill + 0.2 * generator.normal(size=rows),
            "grade": skill + 0.2 * generator.normal(size=rows),
        }
    )


def quick(limits, sensitive=("age",), steps=400, **params):
    solver = DescentAscent(lr=2e-2, steps=steps, repairs=1)
    params = {"continuous": "age", "n_components": 2, "random_state": 0, **params}
    return FairEncoder(sensitive, limits, solver=solver, **params)


@pytest.fixture(scope="module")
def fitted():
    return quick({"rate": 3, "leakage": 0.06}).fit(workers(3000))


def test_age_can_be_told_before_and_hardly_after_while_the_rest_is_kept(fitted):
    new = workers(3000, seed=1)
    z = fitted.transform(new)

    def explained(features, target):
        return LinearRegression().fit(features, target).score(features, target)

    assert explained(new[["tenure"]], new.age) > 0.8
    assert -0.5 * np.log(1 - explained(z, new.age)) < 0.06
    assert explained(z, new.score) > 0.75
    assert fitted.verdict_["leakage"].kind == "audited"


@pytest.mark.parametrize("correlation", [0.0, 0.4, 0.8])
def test_the_audit_finds_the_information_between_two_gaussians(correlation):
    u, other = np.random.default_rng(0).normal(size=(2, 5000))
    z = correlation * u + (1 - correlation**2) ** 0.5 * other
    found = audit(z, pd.DataFrame({"income": np.exp(u)}), continuous="income")
    assert list(found.findings) == ["leakage"]
    assert found.findings["leakage"].value == pytest.approx(-0.5 * np.log(1 - correlation**2), 0.1, 0.015)


@pytest.mark.parametrize(("u_of", "cut"), [(lambda u: u, 2.05), (lambda u: u * (u > 2.4), 2.4)])
def test_a_leak_of_the_tail_or_of_the_few_values_beside_a_heap_is_found(u_of, cut):
    u = np.random.default_rng(0).normal(size=4000)
    share = (u > cut).mean()
    truth = -share * np.log(share) - (1 - share) * np.log(1 - share)
    sensitive = pd.DataFrame({"sex": np.arange(4000) % 2, "debt": u_of(u)})
    assert audit((u > cut) * 1.0, sensitive, continuous="debt").findings["leakage"].value > 0.6 * truth


def test_any_guess_is_a_density_even_where_u_has_a_heap():
    table = workers(2000).assign(age=lambda each: each.age.where(each.index % 5 == 0, 30.0))
    task = Task.learn(table, ["age", "sex"], continuous="age")
    rows, shares = task.rows(table), task.counts[:, 0] / len(table)
    guess = torch.randn(len(shares), generator=torch.Generator().manual_seed(0)).log_softmax(0)
    ratios = membership.own((guess - shares.log()).expand(len(rows), -1), rows.group, rows.lean).exp()
    assert float(ratios.mean()) == pytest.approx(1.0, abs=1e-4)
    assert len(task.groups) >= 2 * 5


def test_a_row_is_shared_between_the_two_knots_around_it_within_its_own_sex():
    table = workers(2000)
    task = Task.learn(table, ["age", "sex"], continuous="age")
    knots = np.array([float(age.split()[1]) for age, _ in task.groups.members])
    is_male = np.array([sex == "M" for _, sex in task.groups.members])
    weights = task.rows(table).membership().numpy()
    np.testing.assert_allclose(weights @ knots, table.age.clip(knots.min(), knots.max()), atol=0.08)
    np.testing.assert_allclose(weights @ is_male, table.sex == "M", atol=1e-6)


def test_a_small_change_of_age_gives_new_noise(fitted):
    table = workers(1000, seed=2).assign(age=40.0)
    moved = fitted.transform(table.assign(age=40.2)) - fitted.transform(table)
    assert moved.std(0).max() > 0.2


def test_it_composes_with_groups_a_label_and_missing_ages_and_is_stored_and_reported(tmp_path):
    table = workers(1500).assign(age=lambda each: each.age.where(each.index % 10 > 0))
    limits = {"rate": 1, "leakage:sex": 0.2, "odds_leakage:age+sex": 0.5}
    encoder = quick(limits, ["age", "sex"], 100, keep_missing=True).fit(table, table.score > 0)
    encoder.save(tmp_path / "encoder.safetensors")
    loaded = FairEncoder.load(tmp_path / "encoder.safetensors")
    np.testing.assert_array_equal(loaded.transform(table), encoder.transform(table))
    write_report(encoder, table, table.score > 0, tmp_path / "report.html")
    assert "age is kept continuous" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"limits": {"parity_gap": 0.2}}, "'parity_gap' compares groups, and 'age' is kept continuous"),
        ({"continuous": None}, 'continuous="age"'),
        ({"continuous": "tenure"}, "Only a sensitive column"),
        ({"continuous": ["age"]}, "must name one sensitive column"),
        ({"cuts": {"age": [25]}}, "both cut and continuous"),
        ({"sensitive": "sex", "continuous": "sex"}, "should hold numbers"),
    ],
)
def test_what_cannot_be_done_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        quick(**{"limits": {"leakage": 0.1}, **params}).fit(workers(300))
