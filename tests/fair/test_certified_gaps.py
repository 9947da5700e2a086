import copy
import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Leakage, LimitNotMetError, LimitWarning, ParityGap, write_report
from lagopt_fair._forms.gaussian import certification
from lagopt_fair._forms.gaussian.certificate import Certificate
from lagopt_fair._problem.split import SplitPlan, split_rows
from lagopt_fair._terms.encoded import mean_rate

QUICK = DescentAscent(lr=5e-3, steps=500, repairs=1)
SHORT = DescentAscent(lr=5e-3, steps=150, repairs=0)
SEALING = SplitPlan([ParityGap(0.1)])


def quick(limits, sensitive="sex", **params):
    return FairEncoder(
        sensitive,
        limits,
        **{"objective": "label", "form": "gaussian", "solver": QUICK, "random_state": 0, **params},
    )


def gap_of_a_vendor_who_tries(features, group):
    half = len(group) // 2
    model = HistGradientBoostingClassifier(max_iter=40, class_weight="balanced").fit(
        features[:half], group[:half]
    )
    rates = pd.Series(model.predict(features[half:]) == "M").groupby(group[half:].to_numpy()).mean()
    return rates.max() - rates.min()


def test_a_vendor_who_tries_stays_under_the_certified_gap_and_z_still_predicts(make_people):
    encoder = quick({"parity_gap": 0.15}, solver=None).fit(*make_people(8000))
    verdict = encoder.verdict_["parity_gap"]
    new, hired = make_people(20_000, seed=1)
    z = encoder.transform(new)
    assert (verdict.kind, verdict.met, z.shape[1]) == ("certified", True, 1)
    assert gap_of_a_vendor_who_tries(new[["height"]].to_numpy(), new.sex) > 0.6
    assert gap_of_a_vendor_who_tries(z, new.sex) < verdict.value <= 0.15
    assert HistGradientBoostingClassifier(max_iter=30).fit(z, hired).score(z, hired) > 0.84


def test_a_release_does_not_flatter_itself():
    random = np.random.default_rng(0)
    X = (
        pd.DataFrame(random.normal(size=(16_000, 40)))
        .add_prefix("x")
        .assign(sex=random.integers(2, size=16_000))
    )
    y = X.x0 + 2 * random.normal(size=16_000) > 0
    z = quick({"rate": 3}, n_components=1).fit(X[:8000], y[:8000]).transform(X)[:, 0]
    inside, outside = (
        abs(roc_auc_score(y[part], z[part]) - 0.5) for part in (slice(8000), slice(8000, None))
    )
    assert outside > 0.15
    assert inside == pytest.approx(outside, abs=0.02)


def test_odds_and_opportunity_gaps_hold_together_for_three_groups(make_people):
    X, y = make_people(9000)
    encoder = quick({"odds_gap": 0.3, "opportunity_gap": 0.3}, "region").fit(X, y)
    assert all(each.met and each.kind == "certified" for each in encoder.verdict_.values())
    assert all(gap.estimate + 0.08 < gap.value for gap in encoder.verdict_.values())


def test_too_few_rows_are_refused_with_the_group_and_a_number_that_is_enough(make_people, monkeypatch):
    monkeypatch.setattr("lagopt.Run.solve", lambda run: pytest.fail("training began"))
    with pytest.raises(ValueError, match=r"sex=F has about \d+ independent rows") as refused:
        quick({"parity_gap": 0.1}).fit(*make_people(1000))
    needed = int(re.search(r"would need ([\d,]+) rows", str(refused.value))[1].replace(",", ""))
    with pytest.raises(pytest.fail.Exception, match="training began"):
        quick({"parity_gap": 0.1}).fit(*make_people(math.ceil(needed / 0.42)))


def test_many_rows_of_few_people_are_still_too_few(make_people):
    X, y = make_people(500)
    X, y = pd.concat([X.assign(id=range(500))] * 30), pd.concat([y] * 30)
    with pytest.raises(ValueError, match="cannot be certified"):
        quick({"parity_gap": 0.1}, id_column="id").fit(X, y)


def test_a_person_stays_on_one_side_of_the_split():
    person = np.arange(3000) % 700
    sides = [set(person[rows]) for rows in split_rows(person % 3, person, SEALING, seed=0)]
    assert sum(map(len, sides)) == 700
    assert len(sides[2]) == pytest.approx(0.3 * 700, abs=2)


def test_the_sealed_rows_have_no_say_in_the_encoder(make_people):
    X, y = make_people(4000)
    sealed = X.index.isin(split_rows((X.sex == "M").to_numpy(int), np.arange(4000), SEALING, seed=0).sealed)
    other, other_y = make_people(4000, seed=1)
    swapped = X.assign(
        score=X.score.where(~sealed, other.score), graduate=X.graduate.where(~sealed, other.graduate)
    )
    limits = {"parity_gap": 0.5, "odds_gap": 0.9}
    first, second = (
        quick(limits, solver=SHORT).fit(*each) for each in ((X, y), (swapped, y.where(~sealed, other_y)))
    )
    pd.testing.assert_frame_equal(first.history_, second.history_)
    assert first.verdict_["parity_gap"].value != second.verdict_["parity_gap"].value


@pytest.mark.parametrize("limits", [{}, {"opportunity_gap": 0.9}])
def test_nor_has_a_class_that_only_they_have(make_people, limits, tmp_path):
    X, y = make_people(3000)
    y = pd.Series(np.where(y == y.iloc[0], "b", "c"))
    sealed = split_rows((X.sex == "M").to_numpy(int), np.arange(3000), SEALING, seed=0).sealed
    rare = y.mask(y.index == sealed[0], "a")
    params = {"solver": SHORT, "positive": "b" if limits else None}
    first, second = (quick({"parity_gap": 0.5} | limits, **params).fit(X, each) for each in (y, rare))
    pd.testing.assert_frame_equal(first.history_, second.history_)
    assert second.score(X, rare) == pytest.approx(first.score(X, y), abs=0.03)
    second.save(tmp_path / "encoder")
    assert FairEncoder.load(tmp_path / "encoder").score(X, rare) == second.score(X, rare)
    write_report(second, X, rare, tmp_path / "report.html")
    with pytest.raises(ValueError, match="cannot be certified"):
        quick({"odds_gap": 0.9}).fit(X, rare)


@pytest.mark.parametrize(
    ("limit", "params"), [("parity_gap:sex", {}), ("parity_gap", {"small_groups": "pool"})]
)
def test_nor_has_how_they_fall_into_groups_that_are_merged(make_people, limit, params):
    X, y = make_people(2000)
    X = X.assign(town=np.where(X.index % 2, "east", "west"))
    encoder = FairEncoder(["sex", "town"], {limit: 0.5}, objective="label", random_state=0, **params)
    spec, table = encoder._problem(X, y, None)
    other, _ = encoder._problem(X.assign(town=X.town.mask(X.index.isin(table.split.sealed), "east")), y, None)
    assert float(spec.sealed_counts.sum()) == pytest.approx(600)
    assert torch.allclose(spec.sealed_counts.sum(1), other.sealed_counts.sum(1))


def with_bounds(monkeypatch, bounds):
    """Make the sealed rows give each gap these bounds in turn. Returns each test's risk and rate."""
    tests, real = [], ParityGap.certificate

    def scripted(gap, outputs, most_rows=None):
        if most_rows is not None:
            return real(gap, outputs, 2)
        tests.append((gap.risk, float(mean_rate(outputs[0]))))
        return Certificate(bounds[gap.name].pop(0), 0.01)

    monkeypatch.setattr(ParityGap, "certificate", scripted)
    return tests


def test_the_ladder_starts_from_the_most_noise_and_stops_at_the_first_failure(make_people, monkeypatch):
    tests = with_bounds(monkeypatch, {"parity_gap": [0.1, 0.2, 0.3, 0.1], "odds_gap": [0.1, 0.2, 0.95, 0.1]})
    encoder = quick({"parity_gap": 0.5, "odds_gap": 0.9}, confidence=0.9, solver=SHORT).fit(
        *make_people(2000)
    )
    risks, rates = zip(*tests, strict=True)
    assert risks == pytest.approx([0.1] * 6)
    assert rates[0] < rates[2] < rates[4]
    assert encoder.fitted_.form.model.noise_share == pytest.approx(0.4)
    assert [each.value for each in encoder.verdict_.values()] == [0.5, 0.9]


@pytest.mark.parametrize("objective", ["label", "reconstruction"])
def test_a_ladder_that_ends_on_pure_noise_is_a_failure(make_people, monkeypatch, objective):
    with_bounds(monkeypatch, {"parity_gap": [0.99]})
    with pytest.raises(LimitNotMetError, match=r"carries nothing.* support about parity_gap 0\.3") as failure:
        quick({"parity_gap": 0.25}, objective=objective, solver=SHORT).fit(*make_people(2000))
    assert failure.value.verdict["parity_gap"].carries_nothing


def test_batch_statistics_stay_as_they_were_certified(make_people, monkeypatch):
    """The other limits are judged again after the ladder has added noise."""
    certified, climb = [], certification._climb

    def normalised(n_inputs, n_outputs):
        return torch.nn.Sequential(torch.nn.Linear(n_inputs, n_outputs), torch.nn.BatchNorm1d(n_outputs))

    def recording(model, *args):
        certified.append(copy.deepcopy(model.state_dict()))
        return 0.15, climb(model, *args)[1]

    monkeypatch.setattr(certification, "_climb", recording)
    encoder = quick({"parity_gap": 0.9}, network=normalised, solver=SHORT).fit(*make_people(2000))
    assert encoder.fitted_.form.model.noise_share == pytest.approx(0.15)
    torch.testing.assert_close(encoder.fitted_.form.model.state_dict(), certified[0], rtol=0, atol=0)


def test_an_accuracy_floor_does_not_teach_z_the_training_labels():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(6_000, 20))).add_prefix("x").assign(sex=["f", "m"] * 3_000)
    y = X.x0 + 2 * random.normal(size=len(X)) > 0
    encoder = quick({"rate": 10, "accuracy": 0.9}, objective="reconstruction", on_unmet="warn")
    with pytest.warns(LimitWarning, match="accuracy reached"):
        z = encoder.fit(X[:2_000], y[:2_000]).transform(X)
    guessed = LogisticRegression().fit(z[:2_000], y[:2_000]).decision_function(z)
    assert roc_auc_score(y[:2_000], guessed[:2_000]) - roc_auc_score(y[2_000:], guessed[2_000:]) < 0.05


def test_a_z_with_a_high_rate_that_tells_nothing_of_the_label_is_a_failure(make_people, tmp_path):
    X, _ = make_people(4000)
    solver = DescentAscent(lr=1e-9, steps=5, repairs=0)
    encoder = quick({"rate": 50, "leakage": math.inf}, network=Sharp, solver=solver)
    with pytest.warns(LimitWarning, match="carries nothing"):
        encoder.set_params(on_unmet="warn", n_components=2).fit(X, make_people(4000, seed=1)[1])
    assert encoder.verdict_["rate"].value > 2
    assert [each.met for each in encoder.verdict_.values()] == [False, True]
    encoder.save(tmp_path / "encoder")
    assert FairEncoder.load(tmp_path / "encoder", network=Sharp).verdict_ == encoder.verdict_


class Sharp(torch.nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs) - 2


def test_a_floor_is_judged_again_on_the_rung_that_is_released(make_people, monkeypatch):
    with_bounds(monkeypatch, {"parity_gap": [0.99]})
    with pytest.raises(LimitNotMetError, match="accuracy reached"):
        quick({"parity_gap": 0.6, "accuracy": 0.76}, solver=SHORT).fit(*make_people(2000))


def test_a_gap_with_a_fixed_multiplier_gets_one_test_and_no_noise(make_people, monkeypatch):
    with_bounds(monkeypatch, {"parity_gap": [0.99]})
    with pytest.raises(LimitNotMetError, match=r"parity_gap reached 0.99 \(certified\)"):
        quick({"parity_gap": 0.5}, multipliers={"parity_gap": 0.1}, solver=SHORT).fit(*make_people(1000))


def test_a_limit_on_one_column_is_certified_on_a_plain_sample_of_its_groups(monkeypatch):
    """Capping each intersection apart would overweigh the small ones in the group that they merge into."""
    monkeypatch.setattr("lagopt_fair._problem.split.MOST_SEALED_A_GROUP", 600)
    group = np.repeat([0, 1, 2, 3], [18_000, 2_000, 2_000, 2_000])
    sizes = np.bincount(
        group[split_rows(group, np.arange(len(group)), SEALING, 0, merges_groups=True).sealed]
    )
    assert sizes[0] / sizes[1] == pytest.approx(9, rel=0.2)


def test_small_groups_are_favoured_for_a_gap_but_never_for_a_leakage(monkeypatch):
    """A leakage weighs the groups by their sealed rows."""
    group = np.repeat([0, 1, 2], [18_000, 2_000, 100])

    def sealed(*limits):
        plan = SplitPlan(limits, favours_small_groups=True)
        return np.bincount(group[split_rows(group, np.arange(len(group)), plan, 0).sealed]).tolist()

    assert sealed(ParityGap(0.1)) == [5_400, 670, 60]
    monkeypatch.setattr("lagopt_fair._problem.split.MOST_SEALED_A_GROUP", 1_800)
    assert sealed(ParityGap(0.1), Leakage(0.1)) == [1_800, 200, 10]


def test_repeated_ids_are_warned_of_and_named_in_the_report(make_people, tmp_path):
    X, y = make_people(2000)
    X = X.assign(id=np.arange(2000) // 2)
    encoder = quick({"parity_gap": 0.9}, id_column="id", solver=DescentAscent(steps=50, repairs=0))
    with pytest.warns(LimitWarning, match="one random row of each person"):
        encoder.fit(X, y)
    write_report(encoder, X, y, tmp_path / "report.html")
    assert "one random row of each person" in (tmp_path / "report.html").read_text()


def test_a_confidence_that_a_listed_limit_would_ignore_is_refused(make_people):
    with pytest.raises(ValueError, match="has its own confidence"):
        quick([ParityGap(0.9)], confidence=0.999).fit(*make_people(500))
