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


@pytest.fixture
def generator():
    return np.random.default_rng(0)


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
    assert [each.outcome for each in found.findings.values()] == ["exceeded", "undecided"]
    assert found.failed == ["C2", "parity_gap"]


def test_a_z_that_is_the_label_breaks_parity_and_not_the_odds(generator):
    group = generator.integers(2, size=1500)
    y = generator.random(1500) < 0.25 + 0.5 * group
    found = audit(y + generator.normal(0, 0.1, 1500), group, y).findings
    assert found["parity_gap"].interval[0] > 0.35
    assert found["leakage"].interval[0] > 0.07
    for name in ("odds_gap", "opportunity_gap", "odds_leakage", "opportunity_leakage"):
        assert found[name].interval[0] == 0


def test_a_persons_rows_stay_together(generator):
    z, group, ids = (
        np.repeat(each, 12, axis=0)
        for each in (generator.normal(size=(60, 4)), generator.integers(2, size=60), np.arange(60))
    )
    assert audit(z, group, limits={"leakage": 0.1}).failed == ["leakage"]
    assert [each.interval[0] for each in audit(z, group, ids=ids).findings.values()] == [0, 0]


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
    assert [each.interval[0] for each in innocent.values()] == [0, 0]


def test_the_means_are_caught_where_the_sample_passes(generator):
    male = generator.integers(2, size=2000)
    X = pd.DataFrame({"sex": male, "skill": generator.normal(size=2000)})
    X["height"] = 2 * male + generator.normal(size=2000)
    solver = DescentAscent(steps=300, lr=2e-2)
    # The rate bounds the sample's true leakage, and says nothing of the means.
    with pytest.warns(LimitWarning, match="carries nothing"):
        encoder = FairEncoder("sex", {"rate": 0.1}, n_components=2, solver=solver, random_state=0).fit(X)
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
