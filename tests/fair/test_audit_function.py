import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

from lagopt import DescentAscent, RandomStream
from lagopt_fair import FairEncoder, LimitWarning, audit
from lagopt_fair._evidence.downstream import Versions, compare, widest_gap
from lagopt_fair._evidence.sample import Sample
from lagopt_fair._evidence.separation import Guesses, ratio_reached


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def shows_nothing(found):
    return (
        found["leakage"].interval[0],
        found["parity_gap"].interval[0],
        found["parity_ratio"].interval[1],
    ) == (0, 0, 1)


def test_a_known_channel_is_found_whatever_its_scale(generator):
    group = generator.integers(2, size=4000)
    z = 1e9 + 1e-3 * (group + generator.normal(size=4000))
    z[0] = 1e300
    state = torch.get_rng_state()
    found = audit(z, group, limits={"C2": 0.05, "parity_gap": 0.38})
    assert torch.equal(state, torch.get_rng_state())

    doubt, _ = integrate.quad(lambda x: stats.norm.pdf(x) * np.logaddexp(0, x - 0.5), -10, 10)
    assert found.findings["C2"].value == pytest.approx(math.log(2) - doubt, abs=0.02)
    assert found.findings["parity_gap"].value == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.04)
    assert [each.outcome for each in found.findings.values()] == ["exceeded", "undecided", None]
    assert found.failed == ["C2", "parity_gap"]


def test_a_z_that_is_the_label_breaks_parity_and_not_the_odds(generator):
    group = generator.integers(2, size=1500)
    y = generator.random(1500) < 0.25 + 0.5 * group
    found = audit(y + generator.normal(0, 0.1, 1500), group, y).findings
    assert found["parity_gap"].interval[0] > 0.35
    assert found["leakage"].interval[0] > 0.07
    for name in ("odds_gap", "opportunity_gap", "odds_leakage", "opportunity_leakage"):
        assert found[name].interval[0] == 0


def test_a_ratio_is_a_floor(generator):
    group = generator.integers(2, size=12_000)
    z = generator.random(12_000) < 0.15 + 0.15 * group
    limits = {"parity_ratio": 0.8, "parity_ratio:a": 0.5, "parity_ratio:b": 0.2}
    found = audit(z * 1.0, pd.DataFrame({"a": group, "b": group}), limits=limits)
    assert [found.findings[name].outcome for name in limits] == ["exceeded", "undecided", "no excess found"]
    assert found.findings["parity_ratio"].value == pytest.approx(0.5, abs=0.06)
    assert "or a lower ratio" in str(found)


def test_chance_seldom_makes_a_ratio_and_few_rows_never_bear_one_out():
    def found(rows, n_groups):
        group, scores = torch.arange(rows) % n_groups, torch.randn(rows, n_groups)
        sample = Sample(scores, 0 * scores, group, 0 * group, torch.arange(rows))
        return ratio_reached(Guesses(sample, scores, (1, n_groups), scores), 0.95)

    with RandomStream(0, torch.device("cpu")):
        assert sum(found(600, n_groups).high < 1 for n_groups in (2, 6) * 50) <= 5
        assert max(found(100, 2).low for _ in range(20)) < 0.8 < found(40_000, 2).low


def test_a_persons_rows_stay_together(generator):
    z, group, ids = (
        np.repeat(each, 12, axis=0)
        for each in (generator.normal(size=(60, 4)), generator.integers(2, size=60), np.arange(60))
    )
    assert audit(z, group, limits={"leakage": 0.1}).failed == ["leakage"]
    assert shows_nothing(audit(z, group, ids=ids).findings)


@pytest.mark.parametrize(("jitter", "width"), [(0.0, 10), (1e-3, 10), (1e-3, 20)])
def test_a_z_that_repeats_in_too_many_spots_to_learn_is_looked_up(generator, jitter, width):
    spots, group_of_spot = generator.normal(size=(1500, width)), generator.integers(2, size=1500)
    spot = generator.integers(1500, size=6000)
    z = spots[spot] + generator.normal(0, jitter, (6000, width))
    found = audit(z, group_of_spot[spot]).findings
    # Half of the rows know 1 - exp(-2) of the spots.
    assert found["parity_gap"].value > 0.75
    assert found["leakage"].value > 0.5
    innocent = audit(z, generator.integers(2, size=6000)).findings
    assert shows_nothing(innocent)


def test_the_means_are_caught_where_the_sample_passes(generator):
    male = generator.integers(2, size=2000)
    X = pd.DataFrame({"sex": male, "skill": generator.normal(size=2000)})
    X["height"] = 2 * male + generator.normal(size=2000)
    solver = DescentAscent(steps=300, lr=2e-2)
    # The rate bounds the sample's true leakage, and says nothing of the means.
    with pytest.warns(LimitWarning, match="carries nothing"):
        encoder = FairEncoder(
            "sex", {"rate": 0.1}, n_components=2, solver=solver, on_unmet="warn", random_state=0
        ).fit(X)
    with torch.no_grad():
        means, _ = encoder.fitted_.form.model.law(encoder.fitted_.task.rows(X))
    sampled, exposed = (audit(z, male, limits={"leakage": 0.1}) for z in (encoder.transform(X), means))
    assert sampled.findings["leakage"].outcome == "no excess found"
    assert exposed.findings["leakage"].outcome == "exceeded"


def test_many_small_groups_do_not_make_a_gap_out_of_noise():
    with RandomStream(0, torch.device("cpu")):
        z, group = torch.randn(800, 2), torch.randint(12, (800,))
        rows = Sample(z, torch.zeros_like(z), group, torch.zeros_like(group), torch.arange(800))
        assert widest_gap(rows, 0.95).low == 0
        z[group == 7] += 5
        assert widest_gap(rows, 0.95).low > 0.5


def test_downstream_scores_match_a_count_by_hand():
    # Of 20 rows in each group: (label, z) and how often. The best decision is z itself.
    cells = [(0, 1, 1, 8), (0, 1, 0, 2), (0, 0, 0, 10), (1, 1, 1, 4), (1, 0, 1, 4), (1, 0, 0, 12)]
    group, label, z = torch.tensor([cell[:3] for cell in cells for _ in range(20 * cell[3])]).T
    rows = Versions(label[:, None].float(), z[:, None].float(), label, group, torch.arange(len(z)))
    raw, released, blind = compare(rows, rows, positive=1, seed=0)
    assert (raw.accuracy, raw.auc, raw.parity_gap, raw.odds_gap) == pytest.approx((1, 1, 0.3, 0))
    assert (released.accuracy, released.parity_gap) == pytest.approx((0.85, 0))
    assert (released.odds_gap, released.opportunity_gap) == pytest.approx((0.25, 0.2))
    assert (blind.accuracy, blind.balanced_accuracy, blind.parity_gap) == pytest.approx((0.65, 0.5, 0))
    assert (raw.parity_ratio, released.parity_ratio, blind.parity_ratio) == pytest.approx((0.4, 1, 1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": pd.DataFrame({"town": ["Ayr"] * 40})}, "column 'town' .* first 'Ayr' in row 1"),
        ({"z": [*range(39), math.inf]}, "first 'inf' in row 40"),
        ({"z": [math.nan, *range(39)]}, "finite numbers"),
        ({"z": range(30)}, "row for row"),
        ({"ids": range(30)}, "30 ids for 40 rows"),
        ({"ids": [1, 2] * 20}, "20 or more persons"),
        ({"limits": {"rate": 1}}, "cannot be audited"),
        ({"limits": {"odds_gap": 0.1}}, "needs a label"),
        ({"limits": {"leakage:race": 0.1}}, "Only a sensitive column"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        audit(**{"z": range(40), "sensitive_features": [0, 1] * 20, **changes})
