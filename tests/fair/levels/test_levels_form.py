"""`FairEncoder` with z as levels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import mutual_info_score, roc_auc_score

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, LimitNotMetError, LimitWarning, sweep, write_report


def population(rows, seed=0, shares=(0.5, 0.5)):
    """The score favours later groups, and height tells of the group."""
    random = np.random.default_rng(seed)
    group = random.choice(len(shares), rows, p=shares)
    skill = random.normal(size=rows) + 1.0 * group / (len(shares) - 1)
    X = pd.DataFrame(
        {
            "group": np.array(list("abcdefgh"))[group],
            "region": random.choice(["north", "south"], rows),
            "skill": skill,
            "height": random.normal(2.0 * group),
        }
    )
    return X, (random.random(rows) < expit(3 * skill - 2.5)).astype(int)


X, Y = population(4_000)
NEW, NEW_Y = population(60_000, seed=1)


def fit(limits, X=X, y=Y, sensitive="group", **params):
    return FairEncoder(sensitive, limits, **{"objective": "label", "random_state": 0} | params).fit(X, y)


def histograms(z, group):
    return pd.crosstab(np.asarray(group), z[:, 0], normalize="index").to_numpy()


def gap(z, group):
    found = histograms(z, group)
    return np.abs(found[:, None] - found).sum(2).max() / 2


def ratio(z, group):
    found = histograms(z, group)
    return (found.min(0) / found.max(0)).min()


@pytest.fixture(scope="module")
def encoder():
    return fit({"parity_gap": 0.15})


def test_the_label_objective_takes_levels_that_keep_the_gap_and_the_order(encoder):
    z, verdict = encoder.transform(NEW), encoder.verdict_["parity_gap"]
    assert (encoder.form_, verdict.kind, verdict.met, z.dtype) == ("levels", "certified", True, np.float32)
    assert 0.03 < gap(z, NEW.group) <= verdict.value <= 0.15
    assert pd.Series(NEW_Y).groupby(z[:, 0]).mean().is_monotonic_increasing
    assert roc_auc_score(NEW_Y, z) > 0.82
    assert encoder.score(NEW, NEW_Y) > -0.5


def test_a_long_table_gets_the_levels_of_its_pieces(encoder):
    pieces = [encoder.transform(NEW[start : start + 10_000]) for start in range(0, len(NEW), 10_000)]
    np.testing.assert_array_equal(encoder.transform(NEW), np.concatenate(pieces))


def test_a_row_has_one_level_whatever_its_place_or_batch(encoder, tmp_path):
    z, order = encoder.transform(X[:300]), np.random.default_rng(0).permutation(300)
    assert np.array_equal(encoder.transform(X.iloc[order]), z[order])
    assert np.array_equal(np.vstack([encoder.transform(X[row : row + 1]) for row in range(20)]), z[:20])
    encoder.save(tmp_path / "encoder.safetensors")
    loaded = FairEncoder.load(tmp_path / "encoder.safetensors")
    assert np.array_equal(loaded.transform(X[:300]), z)
    assert (loaded.verdict_, loaded.score(X, Y)) == (encoder.verdict_, encoder.score(X, Y))


@pytest.mark.parametrize("needs_sensitive", [True, False])
def test_several_limits_hold_together(needs_sensitive):
    limits = {"parity_ratio": 0.6, "leakage": 0.02, "opportunity_gap": 0.3}
    encoder = fit(limits, needs_sensitive=needs_sensitive)
    z = encoder.transform(NEW if needs_sensitive else NEW.drop(columns="group"))
    assert {(each.kind, each.met) for each in encoder.verdict_.values()} == {("certified", True)}
    assert ratio(z, NEW.group) >= 0.6
    assert mutual_info_score(z[:, 0], NEW.group) <= 0.02
    assert gap(z[NEW_Y == 1], NEW.group[NEW_Y == 1]) <= 0.3


def test_a_limit_may_be_narrowed_to_a_column_and_the_levels_capped():
    encoder = fit({"parity_gap:group": 0.15}, sensitive=["group", "region"], levels=3)
    z = encoder.transform(NEW)
    assert np.unique(z).tolist() == [0, 1, 2]
    assert gap(z, NEW.group) <= 0.15


def test_a_label_may_have_several_classes():
    y = np.digitize(X.skill, [0.0, 1.0])
    z = fit({"parity_gap": 0.2}, y=y).transform(NEW)
    assert gap(z, NEW.group) <= 0.2
    assert (z[:, 0] == np.digitize(NEW.skill, [0.0, 1.0])).mean() > 0.75


def test_a_label_may_be_a_number(tmp_path):
    cost = 1_000 * np.exp(X.skill / 2)
    encoder = fit({"parity_gap": 0.15}, y=cost)
    z = encoder.transform(NEW)
    assert gap(z, NEW.group) <= 0.15
    assert NEW.skill.corr(pd.Series(z[:, 0]), method="spearman") > 0.8
    write_report(encoder, X, cost, tmp_path / "report.html")
    assert "levels" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="this label is a number"):
        fit({"odds_gap": 0.2}, y=cost)


def test_a_narrow_table_with_tied_scores_keeps_the_limit():
    def narrow(table):
        return table[["group"]].assign(band=table.skill.mul(2).round().clip(-3, 4).astype(str) + "x")

    z = fit({"parity_gap": 0.2}, X=narrow(X)).transform(narrow(NEW))
    assert gap(z, NEW.group) <= 0.2
    assert roc_auc_score(NEW_Y, z) > 0.75


def test_the_release_predicts_no_better_than_new_rows_do():
    random = np.random.default_rng(0)
    wide = pd.DataFrame(random.normal(size=(16_000, 30))).add_prefix("x").assign(group=["a", "b"] * 8_000)
    y = wide.x0 + 2 * random.normal(size=16_000) > 0
    z = fit({"parity_gap": 0.2}, wide[:8_000], y[:8_000]).transform(wide)
    assert roc_auc_score(y[:8_000], z[:8_000]) - roc_auc_score(y[8_000:], z[8_000:]) < 0.02


def test_a_z_that_carries_nothing_is_not_met():
    with pytest.raises(LimitNotMetError, match="carries nothing"):
        fit({"parity_gap": 0.1}, X[["group", "region"]], X.group == "a")
    with pytest.warns(LimitWarning, match="carries nothing"):
        encoder = fit({"parity_gap": 0.1}, y=np.arange(len(X)) % 2, on_unmet="warn")
    assert not encoder.verdict_["parity_gap"].met


class TestSmallGroups:
    X, y = population(5_000, shares=(0.45, 0.45, 0.06, 0.039, 0.001))

    def test_one_message_lists_every_obstacle_and_a_limit_that_works(self):
        kept = self.X.group != "e"
        with pytest.raises(ValueError, match=r"parity_gap.*group=d.*group=c.*parity_ratio.*pool") as caught:
            fit({"parity_gap": 0.08, "parity_ratio": 0.9}, self.X[kept], self.y[kept])
        tightest = float(str(caught.value).split("would work is about ")[1].split(". ")[0])
        assert fit({"parity_gap": tightest}, self.X[kept], self.y[kept]).verdict_["parity_gap"].met

    def test_they_can_be_pooled(self):
        encoder = fit({"parity_gap": 0.15}, self.X, self.y, small_groups="pool")
        new = population(60_000, 1, (0.45, 0.45, 0.06, 0.039, 0.001))[0]
        assert sorted(encoder.verdict_["parity_gap"].pooled) == ["group=c", "group=d", "group=e"]
        assert gap(encoder.transform(new), new.group.clip(upper="c")) <= 0.15

    def test_they_can_be_measured_and_are_named_as_not_certified(self, tmp_path):
        encoder = fit({"parity_gap": 0.12}, self.X, self.y, small_groups="measure")
        measured, kept = encoder.verdict_["parity_gap"].measured, self.X.group.isin(["a", "b", "d"])
        assert sorted(measured) == ["group=c", "group=d", "group=e"]
        assert measured["group=d"] == pytest.approx(gap(encoder.transform(self.X[kept]), self.X.group[kept]))
        write_report(encoder, self.X, self.y, tmp_path / "report.html")
        assert "NOT certified" in (tmp_path / "report.html").read_text()


def test_a_sweep_of_levels_gains_with_the_limit():
    table = sweep(
        FairEncoder("group", objective="label", levels=3, random_state=0), {"parity_gap": [0.15, 0.4]}, X, Y
    ).table
    assert table["met"].all()
    assert table["utility"].is_monotonic_increasing


@pytest.mark.parametrize("needs_sensitive", [True, False])
def test_the_settings_of_a_sweep_share_rungs_and_each_keeps_its_own_limits(needs_sensitive):
    template = FairEncoder("group", objective="label", needs_sensitive=needs_sensitive, random_state=0)
    found = sweep(template, {"parity_ratio": [0.0, 0.3], "parity_gap": [0.4, 0.2, 1, 0.3, 0.25]}, X, Y)
    assert found.table["met"].all()
    for setting, encoder in zip(found.settings, found.encoders, strict=True):
        z = encoder.transform(NEW[:20_000])
        assert gap(z, NEW.group[:20_000]) <= encoder.verdict_["parity_gap"].value <= setting["parity_gap"]
        assert ratio(z, NEW.group[:20_000]) >= setting["parity_ratio"]


@pytest.mark.parametrize(
    ("limits", "params", "message"),
    [
        ({"parity_ratio": 0.8}, {"form": "gaussian"}, "levels because of 'parity_ratio', but Gaussian"),
        ({"parity_ratio": 0.8}, {"objective": "reconstruction"}, "must be 'label' alone"),
        ({"rate": 3}, {"form": "levels"}, "'rate' is no gap"),
        (
            {"parity_gap": 0.1},
            {"form": "levels", "solver": DescentAscent()},
            "Gaussian because of the argument solver",
        ),
        ({"parity_gap": 0.1}, {"levels": 1}, "from 2 to 12"),
        ({"parity_gap": 0.1}, {"form": "vector"}, "form must be one of"),
        ({"parity_ratio": 80}, {}, "write 0.8"),
    ],
)
def test_what_levels_cannot_serve_is_named(limits, params, message):
    with pytest.raises(ValueError, match=message):
        fit(limits, **params)
