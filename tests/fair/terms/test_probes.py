"""The audit on channels whose information is known."""

import math

import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from lagopt import RandomStream
from lagopt_fair._evidence.information import audit_information
from lagopt_fair._evidence.probes import Net, Trees, fitting_and_stopping
from lagopt_fair._evidence.sample import Sample


@pytest.fixture(autouse=True)
def seeded():
    with RandomStream(0, torch.device("cpu")):
        yield


def channel(rows, shift):
    """z is N(-shift, 1) or N(shift, 1) by group, beside a coordinate that is large and tells nothing."""
    group = torch.arange(rows) % 2
    mean = torch.stack([shift * (2.0 * group - 1), 3 * torch.randn(rows)], dim=1)
    return Sample(mean, torch.ones_like(mean), group, 0 * group, torch.arange(rows))


def test_the_interval_holds_the_information_of_a_known_channel():
    found = audit_information(channel(3000, 1.0), channel(3000, 1.0), 0.99)
    assert found.low < 0.3368 < found.high < found.low + 0.05


def test_groups_hidden_on_the_training_rows_alone_are_found():
    assert audit_information(channel(2000, 1.0), channel(2000, 0.0), 0.95).value > 0.28


def test_groups_shown_on_the_training_rows_alone_count_against_the_limit():
    found = audit_information(channel(2000, 0.0), channel(4000, 1.0), 0.95)
    assert found.value < 0.01
    assert found.high > 0.25


def test_few_rows_cannot_vouch_for_a_small_limit():
    assert audit_information(channel(30, 0.0), None, 0.95).high > 0.1


def test_nan_is_not_read_as_no_leakage():
    assert audit_information(channel(200, math.nan), None, 0.95).high == math.inf


def test_the_trees_find_more_in_small_clusters_than_an_outsider_with_one_draw():
    centres, chances = torch.randn(1000, 10), 0.2 + 0.6 * torch.rand(1000)

    def clustered(rows):
        cluster = torch.randint(1000, (rows,))
        group = (torch.rand(rows) < chances[cluster]).long()
        return Sample(centres[cluster], torch.full((rows, 10), 0.2), group, 0 * group, torch.arange(rows))

    released, fresh = clustered(12_000), clustered(20_000)
    z = fresh.draw()
    ours = Trees(*fitting_and_stopping(released), released.log_prior()).logits(z, fresh.stratum).softmax(1)
    outsider = HistGradientBoostingClassifier(learning_rate=0.05, max_iter=500, random_state=1)
    theirs = outsider.fit(released.draw(), released.group).predict_proba(z)
    assert log_loss(fresh.group, ours[:, 1]) < log_loss(fresh.group, theirs) < math.log(2) - 0.005


def test_a_value_that_no_known_row_had_leaves_the_network_calm():
    z = torch.cat([torch.randn(300, 1, generator=torch.Generator().manual_seed(0)), torch.zeros(300, 1)], 1)
    rows = Sample.of(z, (z[:, 0] > 0).long(), torch.zeros(300, dtype=torch.long))
    network = Net(rows[:250], rows[250:], rows.log_prior(), regularised=True)
    assert network.logits(torch.tensor([[0.0, 0.5]]), rows.stratum[:1]).abs().max() < 30
