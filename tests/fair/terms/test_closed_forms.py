"""Each term against a case that can be worked out on paper."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats
from torch import nn

from lagopt import RandomStream
from lagopt_fair import (
    Accuracy,
    Encoded,
    LabelLoss,
    Leakage,
    OddsLeakage,
    OpportunityLeakage,
    Rate,
    Reconstruction,
    Task,
)

ROWS = 6_000


@pytest.fixture(autouse=True)
def seeded():
    with RandomStream(0, torch.device("cpu")):
        yield


def rows_of(y=None, **sensitive):
    size = len(next(iter(sensitive.values())))
    table = pd.DataFrame({"flag": np.arange(size) % 2 == 0, **sensitive})
    y = None if y is None else pd.Series(y)
    return Task.learn(table, list(sensitive), y).rows(table, y)


def channel(rows, mean, std=1.0):
    mean = torch.as_tensor(mean, dtype=torch.float32).reshape(len(rows), -1)
    return Encoded(mean + std * torch.randn_like(mean), mean, torch.full_like(mean, math.log(std)), rows)


def against_a_trained_adversary(term, rows, mean):
    mean = torch.as_tensor(mean)
    term.prepare(channel(rows, mean))
    (adversary,) = term.adversaries()
    optimizer = torch.optim.Adam(adversary.parameters())
    for step in range(250):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 250)
        some = torch.randint(len(rows), (512,))
        optimizer.zero_grad()
        adversary.loss(channel(rows[some], mean[some])).backward()
        optimizer.step()
    return np.mean([term(channel(rows, mean)).value.item() for _ in range(5)])


def information(means):
    """I(z; u) for z = means[u] + N(0, 1) and equal groups, as h(z) - h(z | u)."""

    def integrand(z):
        density = stats.norm.pdf(z, means).mean()
        return -density * math.log(density)

    return integrate.quad(integrand, -12, 12)[0] - stats.norm.entropy()


def test_the_rate_is_the_kl_divergence_of_two_gaussians():
    output = channel(rows_of(u=np.arange(20) % 2), torch.tensor([1.0, -2.0]).expand(20, 2), std=0.5)
    expected = sum(math.log(1 / 0.5) + (0.25 + mean**2) / 2 - 0.5 for mean in (1, -2))
    assert Rate(1)(output).value.item() == pytest.approx(expected)
    assert Rate(1).audit([output], []).high == pytest.approx(expected)


@pytest.mark.parametrize("means", [[-0.5, 0.5], [-1.5, 0.0, 1.5], [0.0, 0.0]])
def test_leakage_is_the_information_of_a_gaussian_channel(means):
    u = np.arange(ROWS) % len(means)
    found = against_a_trained_adversary(Leakage(1), rows_of(u=u), np.array(means)[u])
    assert found == pytest.approx(information(means), abs=0.012)


def test_leakage_of_an_intersection_that_neither_column_shows_alone():
    a, b = np.arange(ROWS) % 2, np.arange(ROWS) // 2 % 2
    rows, mean = rows_of(a=a, b=b), 2.0 * (a ^ b) - 1
    assert against_a_trained_adversary(Leakage(1), rows, mean) == pytest.approx(
        information([-1, 1]), abs=0.015
    )
    assert against_a_trained_adversary(Leakage(1, of="a"), rows, mean) == pytest.approx(0, abs=0.003)


def test_a_z_that_repeats_a_biased_label_leaks_but_not_given_the_label():
    generator = np.random.default_rng(0)
    u = np.arange(ROWS) % 2
    y = np.where(generator.random(ROWS) < 0.7, 2 * u, 1)
    rows, mean = rows_of(y, u=u), 3.0 * (y - 1)
    assert against_a_trained_adversary(Leakage(1), rows, mean) > 0.35
    assert against_a_trained_adversary(OddsLeakage(1), rows, mean) == pytest.approx(0, abs=0.003)


def test_opportunity_counts_the_positive_class_alone_and_odds_averages_the_classes():
    u, y = np.arange(ROWS) % 2, (np.arange(ROWS) // 2 % 4 == 0).astype(int)
    rows, among_positives = rows_of(y, u=u), (2.0 * u - 1) * y
    each = information([-1, 1])
    assert against_a_trained_adversary(OpportunityLeakage(1), rows, among_positives) == pytest.approx(
        each, abs=0.03
    )
    assert against_a_trained_adversary(OddsLeakage(1), rows, among_positives) == pytest.approx(
        each / 4, abs=0.012
    )
    among_negatives = (2.0 * u - 1) * (1 - y)
    assert against_a_trained_adversary(OpportunityLeakage(1), rows, among_negatives) == pytest.approx(
        0, abs=0.005
    )


def test_the_accuracy_floor_and_the_label_loss_of_a_known_channel():
    y = np.arange(ROWS) % 2
    rows, mean = rows_of(y, u=np.arange(ROWS) // 2 % 2), 2.0 * y - 1
    assert against_a_trained_adversary(Accuracy(0.5), rows, mean) == pytest.approx(
        stats.norm.cdf(1), abs=0.01
    )

    bayes = nn.Linear(1, 2, bias=False)
    bayes.weight.data = torch.tensor([[-1.0], [1.0]])
    loss, output = LabelLoss(bayes), channel(rows, mean)
    loss.prepare(output)
    assert loss(output).item() == pytest.approx(math.log(2) - information([-1, 1]), abs=0.015)


def test_each_column_has_the_likelihood_of_its_type():
    """A decoder of zeros is uniform over flags and categories, and gives each number's bin its share."""
    table = pd.DataFrame(
        {
            "flag": [True, False] * 40,
            "colour": ["red", "green", "blue", "red"] * 20,
            "gain": [0.0] * 60 + [5.0] * 10 + [9000.0] * 10,
            "u": ["a", "b"] * 40,
        }
    )
    task = Task.learn(table, ["u"])

    def zeros(n_inputs, n_outputs):
        layer = nn.Linear(n_inputs, n_outputs, bias=False)
        nn.init.zeros_(layer.weight)
        return layer

    term, output = Reconstruction(zeros), channel(task.rows(table), torch.zeros(80))
    term.prepare(output)
    three_colours_and_the_rest = math.log(4)
    expected = math.log(2) + three_colours_and_the_rest + stats.entropy([60, 10, 10])
    assert term(output).item() == pytest.approx(expected, rel=1e-5)
