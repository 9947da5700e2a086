"""The probe that knows the encoder's densities, on laws of z whose leakage is known by construction."""

import math
from dataclasses import replace

import pytest
import torch

from lagopt import RandomStream
from lagopt_fair._evidence import density
from lagopt_fair._evidence.density import density_guess, density_votes
from lagopt_fair._evidence.information import TRAINING_ROWS, audit_information
from lagopt_fair._evidence.sample import Sample
from lagopt_fair._evidence.shortfall import shortfall
from lagopt_fair._evidence.stacking import stacked
from lagopt_fair._features import membership


@pytest.fixture(autouse=True)
def seeded():
    with RandomStream(0, torch.device("cpu")):
        yield


def in_clusters(cluster, group, stratum=None, person=None, lean=None, std=1e-3):
    """Each cluster is narrow in one coordinate and wide in the others, so that distance tells little."""
    count = int(cluster.max()) + 1
    narrow = torch.nn.functional.one_hot(torch.arange(count) % 6).bool()
    centres = torch.linspace(-0.5, 0.5, count)[:, None] * narrow
    stratum = 0 * group if stratum is None else stratum
    person = torch.arange(len(group)) if person is None else person
    return Sample(centres[cluster], torch.where(narrow, std, 1.0)[cluster], group, stratum, person, lean)


def audited(rows):
    held_out = rows.folds(4) == 0
    return audit_information(rows[held_out], rows[~held_out], 0.95)


def nats_by_densities(rows):
    log_prior = rows.log_prior()
    prior = log_prior[rows.stratum]
    (votes,) = density_votes(rows.draw(), rows, [rows], prior.shape[1])
    guess = stacked([density_guess(votes, prior)], rows, log_prior)
    return float(membership.own(guess - prior, rows.group, rows.lean).mean())


def nats_extrapolated(rows, guess=None):
    log_prior = rows.log_prior()
    prior = log_prior[rows.stratum]
    guess = prior if guess is None else guess
    (votes,) = density_votes(rows.draw(), rows, [rows], prior.shape[1])
    gains = membership.own(guess - prior, rows.group, rows.lean)
    return float((gains + shortfall(guess, votes, rows, log_prior)).mean())


def test_small_clusters_that_the_other_probes_miss_are_found():
    cluster = torch.randint(300, (3000,))
    found = audited(in_clusters(cluster, torch.randperm(300)[cluster] % 2, std=1e-5))
    by_densities, on_training_rows = found.notes.pop("densities"), found.notes.pop(TRAINING_ROWS)
    assert max(nats for name, nats in found.notes.items() if "densities" not in name) < 0.2
    assert 0.6 < by_densities <= found.value < math.log(2) + 0.03
    assert on_training_rows > 0.55


def test_small_clusters_that_show_on_new_rows_alone_are_found():
    cluster = torch.randint(100, (4000,))
    group = torch.cat([torch.randperm(100)[cluster[:1000]] % 2, torch.randint(2, (3000,))])
    rows = in_clusters(cluster, group, std=1e-5)
    assert audit_information(rows[:1000], rows[1000:], 0.95).notes["densities"] > 0.55


def test_the_audit_covers_an_outsider_with_ten_times_the_rows():
    """Each cluster is 80% of one group, and has too few of the audit's rows for a probe to learn which."""
    cluster = torch.randint(600, (15_000,))
    group = (torch.rand(15_000) < 0.2 + 0.6 * (cluster % 2)).long()
    mean = torch.randn(600, 6)[cluster]
    rows = Sample(mean, torch.full_like(mean, 0.01), group, 0 * group, torch.arange(15_000))
    truth = math.log(2) + 0.2 * math.log(0.2) + 0.8 * math.log(0.8)
    found = audit_information(rows[:750], rows[750:1500], 0.95)
    assert found.notes["densities"] + 0.05 < nats_by_densities(rows) < found.high < truth + 0.12


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_the_extrapolation_is_exact_for_clusters_of_one_group(share):
    cluster = torch.arange(1200) // 2
    group = (torch.randperm(600) < share * 600).long()[cluster]
    entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
    assert nats_extrapolated(in_clusters(cluster, group, std=1e-7)) == pytest.approx(entropy, abs=0.005)


def test_the_extrapolation_makes_up_for_a_wrong_guess():
    group = torch.arange(3000) % 2
    mean = 2.0 * group[:, None] - 1
    rows = Sample(mean, torch.ones_like(mean), group, 0 * group, torch.arange(3000))
    wrong = torch.tensor([0.8, 0.2]).log().expand(3000, 2)
    assert nats_extrapolated(rows, wrong) == pytest.approx(0.3368, abs=0.03)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("groups", [2, 12])
def test_the_extrapolation_adds_nothing_where_z_is_independent_of_the_groups(groups, continuous):
    place = torch.rand(4000) * (groups - 1)
    lean = place - place.round() if continuous else None
    rows = in_clusters(torch.randint(700, (4000,)), place.round().long(), lean=lean)
    assert abs(nats_extrapolated(rows)) < 0.02


def test_a_person_alone_in_a_stratum_adds_nothing():
    first = torch.arange(8) // 4
    rows = in_clusters(first, torch.arange(8) % 4 // 3, stratum=first, person=first)
    assert nats_extrapolated(rows) == pytest.approx(0, abs=1e-6)


def test_a_representation_with_no_noise_has_no_densities():
    rows = in_clusters(torch.arange(200), torch.arange(200) % 2)
    found = audit_information(replace(rows, mean=rows.draw(), std=0 * rows.std), None, 0.95)
    assert "densities" not in found.notes


def test_the_guess_is_calibrated():
    cluster = torch.randint(60, (6000,))
    group = (torch.rand(6000) < 0.2 + 0.6 * (cluster // 6 % 2)).long()
    truth = math.log(2) + 0.2 * math.log(0.2) + 0.8 * math.log(0.8)
    assert nats_by_densities(in_clusters(cluster, group, std=1e-5)) == pytest.approx(truth, abs=0.025)


@pytest.mark.parametrize("clusters", [1, 20, 700])
@pytest.mark.parametrize("groups", [2, 12])
def test_nothing_is_found_where_z_is_independent_of_the_groups(clusters, groups):
    rows = in_clusters(torch.randint(clusters, (2000,)), torch.randint(groups, (2000,)))
    assert -0.015 < nats_by_densities(rows) < 0.002


def test_the_missing_row_does_not_give_its_group_away():
    """Every cluster holds two rows of each group, so a row's own group is always the one that is outvoted."""
    rows = in_clusters(torch.arange(1200) // 4, torch.arange(1200) % 2, std=1e-5)
    assert nats_by_densities(rows) < 0.002


def test_a_persons_other_rows_do_not_vote():
    person = torch.randperm(3000) % 600
    rows = in_clusters(person, torch.randint(2, (600,))[person], person=person, std=1e-5)
    assert nats_by_densities(rows) < 0.005
    assert nats_by_densities(replace(rows, person=torch.arange(3000))) > 0.6


def test_groups_are_compared_within_strata():
    cluster, stratum = torch.randint(60, (3000,)), torch.randint(2, (3000,))
    opposite_in_each = in_clusters(cluster, (cluster + stratum) % 2, stratum, std=1e-5)
    assert nats_by_densities(opposite_in_each) > 0.65
    group = (torch.rand(3000) < 0.1 + 0.8 * stratum).long()
    only_through_the_stratum = in_clusters(2 * cluster + stratum, group, stratum)
    assert abs(nats_by_densities(only_through_the_stratum)) < 0.005


def test_a_continuous_column_is_found_up_to_the_width_of_its_kernels():
    cluster = torch.randint(120, (3000,))
    place = torch.linspace(0, 4, 120)[torch.randperm(120)][cluster]
    group, lean = place.round().long(), place - place.round()
    rows = in_clusters(cluster, group, lean=lean, std=1e-5)
    weights = membership.weights(group, lean, 5)
    by_its_own_weights = (weights.square() / weights.mean(0)).sum(1).log().mean()
    assert by_its_own_weights - 0.02 < nats_by_densities(rows) < math.log(8)
    shuffled = torch.randperm(3000)
    assert abs(nats_by_densities(replace(rows, group=group[shuffled], lean=lean[shuffled]))) < 0.005


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_votes_are_those_of_the_formula(monkeypatch, dtype):
    monkeypatch.setattr(density, "_BLOCK_OF_DRAWS", 7)
    monkeypatch.setattr(density, "_BLOCK_OF_ROWS", 5)
    person, stratum, group = torch.randint(25, (60,)), torch.randint(2, (60,)), torch.randint(3, (60,))
    # One person is alone in a stratum and in a group.
    stratum[person == person[0]], group[person == person[0]] = 2, 3
    mean, std = torch.randn(60, 2, dtype=dtype), 0.3 + torch.rand(60, 2, dtype=dtype)
    rows = Sample(mean, std, group, stratum, person)
    z, prior = rows.draw(), torch.randn(60, 4, dtype=dtype).log_softmax(1)
    densities = torch.distributions.Normal(mean, std).log_prob(z[:, None]).sum(2).double().exp()
    densities *= (person[:, None] != person) & (stratum[:, None] == stratum)
    relative = (densities / densities.amax(1, keepdim=True)).nan_to_num()
    votes = relative @ torch.nn.functional.one_hot(group).double() + prior.exp()
    guess = density_guess(density_votes(z, rows, [rows[:22], rows[22:]], 4)[0], prior)
    torch.testing.assert_close(guess.exp(), (votes / votes.sum(1, keepdim=True)).to(dtype), atol=1e-5, rtol=0)
