"""The certificate on made-up populations whose total variation is known."""

import itertools
import math

import pytest
import torch
from scipy import stats

from lagopt import RandomStream
from lagopt_fair._evidence.sample import Sample
from lagopt_fair._forms.gaussian.certificate import certify, least_bounds


@pytest.fixture(autouse=True)
def seeded():
    with RandomStream(0, torch.device("cpu")):
        yield


def population(shifts, sizes, stratum=0):
    """Means scatter by 0.6 and the noise is 0.8, so that group g's z is N(shifts[g], 1)."""
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    mean = torch.tensor(shifts)[group, None] + 0.6 * torch.randn(len(group), 1)
    return Sample(
        mean, torch.full_like(mean, 0.8), group, torch.full_like(group, stratum), torch.arange(len(group))
    )


def true_distance(shifts):
    return max(2 * stats.norm.cdf(abs(a - b) / 2) - 1 for a, b in itertools.combinations(shifts, 2))


@pytest.mark.parametrize(("shifts", "sizes"), [([0.0, 1.0], [15, 300]), ([0.0, 0.2, 0.8], [100, 30, 100])])
def test_the_bound_covers_the_truth_for_small_and_unequal_groups(shifts, sizes):
    bounds = [certify(population(shifts, sizes), (1, len(sizes)), 0.05).bound for _ in range(40)]
    assert sum(bound < true_distance(shifts) for bound in bounds) <= 2
    assert max(bounds) < 1


def test_the_bound_is_the_distance_plus_its_two_terms_and_is_tight_for_many_rows():
    found = certify(population([0.0, 0.5], [4000, 4000]), (1, 2), 0.05)
    mcdiarmid = math.sqrt(2 / 4000 * math.log(1 / 0.045) / 2)
    assert found.distance == pytest.approx(true_distance([0.0, 0.5]), abs=0.015)
    assert 0.0008 < found.bound - found.distance - mcdiarmid < 0.006


def test_pure_noise_gets_the_least_bound():
    rows = population([0.0, 0.0], [50, 200])
    noise = Sample(0 * rows.mean, rows.std, rows.group, rows.stratum, rows.person)
    least = least_bounds(torch.tensor([[50, 200]]), 0.05).max().item()
    assert certify(noise, (1, 2), 0.05).bound == pytest.approx(least, abs=1e-5)


def test_more_groups_and_strata_cost_no_share_of_the_risk():
    two, many = (least_bounds(torch.full(shape, 200), 0.05).max().item() for shape in ((1, 2), (3, 6)))
    assert many == pytest.approx(two, abs=0.003)  # Each of six groups gets fewer draws.


def test_a_nearly_deterministic_encoder_cannot_be_certified():
    rows = population([0.0, 0.0], [200, 200])
    sharp = Sample(rows.mean, 1e-5 * rows.std, rows.group, rows.stratum, rows.person)
    assert certify(sharp, (1, 2), 0.05).bound == 1.0


def test_the_worst_stratum_decides_and_an_empty_group_promises_nothing():
    equal, apart = population([0.0, 0.0], [500, 500]), population([0.0, 1.0], [500, 500], stratum=1)
    assert certify(Sample.joined([equal, apart]), (2, 2), 0.05).bound > true_distance([0.0, 1.0])
    assert certify(equal, (1, 3), 0.05).bound == 1.0


def test_a_person_counts_once():
    rows = population([0.0, 0.0], [30, 30])
    repeated = Sample.joined([rows] * 5).one_row_a_person()
    assert sorted(repeated.person.tolist()) == list(range(60))
