from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

from lagopt import Sense
from lagopt_fair import FairEncoder, Leakage, sweep
from lagopt_fair._forms.table.coupling import coupled, drawn


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(4_000)[0]


@pytest.fixture(scope="module")
def others(make_people):
    return make_people(8_000, seed=1)[0]


@pytest.fixture(scope="module")
def encoders(people):
    limits = {"leakage": [0.02, 0.1, 0.7]}
    return sweep(FairEncoder("sex", form="table", random_state=0), limits, people).encoders


@pytest.mark.parametrize("kept", [0.0, 0.4, 1.0])
def test_a_coupling_turns_one_law_into_the_other(kept):
    source, target = torch.rand(2, 7, generator=torch.Generator().manual_seed(0)).softmax(1)
    levels = torch.arange(7)
    chances = coupled(source.expand(7, 7), target.expand(7, 7), levels, torch.tensor(kept))
    assert torch.allclose(source @ chances, target, atol=1e-6)
    assert (source @ chances.diagonal()) >= kept * torch.minimum(source, target).sum() - 1e-6
    uniforms = (torch.arange(1_000) + 0.5) / 1_000
    new = drawn(chances[3].expand(1_000, 7), torch.full((1_000,), 3), uniforms)
    assert torch.allclose(new.bincount(minlength=7) / 1_000, chances[3], atol=2e-3)


def test_a_met_leakage_holds_on_new_rows(encoders, others, outside_leakage):
    assert outside_leakage(others.drop(columns="sex"), others.sex) > 0.3
    for encoder in encoders:
        verdict = encoder.verdict_["leakage"]
        assert (verdict.met, verdict.kind) == (True, "audited")
        assert outside_leakage(encoder.transform(others), others.sex) < verdict.limit


def test_a_looser_limit_changes_fewer_cells(encoders, others, unchanged):
    tight, loose, none = (unchanged(each.transform(others), others) for each in encoders)
    assert tight.mean() < loose.mean() < 0.99 < none.mean()
    assert tight[["region", "score", "graduate"]].min() > 0.9
    assert encoders[0].score(others) == pytest.approx(tight.mean() - 1, abs=0.01)


def test_the_pooled_table_keeps_its_law(encoders, others):
    release = encoders[0].transform(others)
    assert release.height.quantile([0.1, 0.5, 0.9]).to_numpy() == pytest.approx(
        others.height.quantile([0.1, 0.5, 0.9]), abs=0.7
    )
    assert (release.job == "nurse").mean() == pytest.approx((others.job == "nurse").mean(), abs=0.03)
    assert release.score.corr(release.graduate) == pytest.approx(others.score.corr(others.graduate), abs=0.02)


def test_limits_on_several_columns_compose(fit, people, others, outside_leakage):
    def with_town(table):
        return table.assign(town=table.region.where(np.arange(len(table)) % 3 > 0, "east"))

    encoder = fit(
        with_town(people), {"leakage:sex": 0.03, "leakage:region": 0.05}, sensitive=["sex", "region"]
    )
    release = encoder.transform(with_town(others))
    assert outside_leakage(release, others.sex) < 0.03
    assert outside_leakage(release, others.region) < 0.05


def test_a_gap_is_audited_and_named_so(fit, people, others):
    encoder = fit(people, {"parity_gap": 0.2})
    assert encoder.verdict_["parity_gap"].kind == "audited"
    release = encoder.transform(others)
    for decision in (
        release.height > 171,
        release.job == "nurse",
        release.height + 6 * (release.job != "nurse") > 174,
    ):
        assert np.ptp(decision.groupby(others.sex).mean()) < 0.2


def test_odds_leakage_spares_what_tells_only_through_the_label(fit, outside_leakage, unchanged):
    generator = np.random.default_rng(0)
    male = generator.random(10_000) < 0.5
    y = generator.random(10_000) < 0.2 + 0.6 * male
    table = pd.DataFrame(
        {
            "sex": male,
            "score": (3 * y + generator.normal(size=10_000)).round(),
            "job": generator.random(10_000) < 0.3 + 0.4 * male,
        }
    )
    release = fit(table[:4_000], {"odds_leakage": 0.03}, y[:4_000]).transform(table[4_000:])
    y, male = y[4_000:], male[4_000:]
    assert np.mean([outside_leakage(release[y == each], male[y == each]) for each in (0, 1)]) < 0.03
    assert unchanged(release, table[4_000:])["score"] > 0.8


@dataclass(frozen=True)
class MeanGap:
    limit: float
    name: str = "mean_gap"
    sense: Sense = Sense.AT_MOST

    def __call__(self, encoded):
        member = encoded.rows.membership()
        return (member.T @ encoded.z / member.sum(0)[:, None]).diff(dim=0).square().sum()


def test_a_third_partys_limit_steers_the_move(fit, people, others, unchanged):
    encoder = fit(people, [MeanGap(0.3)])
    release = encoder.transform(others)
    of_height = np.ptp(release.height.groupby(others.sex).mean()) / release.height.std()
    of_job = np.ptp((release.job == "nurse").groupby(others.sex).mean())
    assert encoder.verdict_["mean_gap"].met
    assert 0.03 < of_height**2 + 2 * of_job**2 < 0.3
    assert unchanged(release, others)["score"] > 0.9


def test_a_heavier_column_changes_less(fit, encoders, people, others, unchanged):
    plain, weighed = (
        each.transform(others) for each in (encoders[1], fit(people, {"leakage": 0.1}, weights={"JOB": 20}))
    )
    assert unchanged(weighed, others)["job"] > unchanged(plain, others)["job"] + 0.015


def test_fixed_columns_stay_and_the_others_make_up_for_them(fit, people, others, unchanged, outside_leakage):
    release = fit(people, {"leakage": 0.25}, fixed=["job", "score"]).transform(others)
    assert unchanged(release, others)[["job", "score"]].tolist() == [1, 1]
    assert outside_leakage(release, others.sex) < 0.25


def test_a_table_whose_columns_are_all_fixed_is_only_audited(fit, people):
    table = people[["sex", "score", "region"]]
    assert (
        fit(table, {"leakage": 0.05}, fixed=["score", "region"])
        .transform(table)
        .equals(table[["score", "region"]])
    )


def test_fixed_columns_that_break_the_limit_are_named(fit, people):
    with pytest.raises(ValueError, match=r"fixed columns break 'leakage'.* 'job' would break it alone"):
        fit(people, {"leakage": 0.05}, fixed=["score", "job"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"limits": {"rate": 10}}, "'rate' is about the noise"),
        ({"limits": {"leakage": 0.0005}}, "cannot be shown on these rows"),
        ({"limits": [Leakage(0.1, steps=2)]}, "adversary of its own"),
        ({"needs_sensitive": False}, "must see the sensitive columns"),
        ({"objective": "label"}, "least change"),
        ({"fixed": "sex"}, "'sex' can be neither fixed nor weighed"),
        ({"fixed": ["hieght"]}, "nearest names are 'height'"),
        ({"weights": {"job": 0}}, "must be a number above 0"),
        ({"weights": {"job": 2}, "form": "gaussian"}, "must be a table because of the argument weights"),
    ],
)
def test_what_a_table_cannot_do_is_refused_before_training(people, params, message):
    with pytest.raises(ValueError, match=message):
        FairEncoder("sex", **{"form": "table", **params}).fit(people)
