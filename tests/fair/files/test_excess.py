"""The bounds by which a file of levels is refused, on populations whose figure is known."""

import numpy as np
import pytest

from lagopt_fair._evidence import excess, histograms

BOUNDS = [
    (histograms.gap, excess.least_gap, 1),
    (histograms.ratio, excess.greatest_ratio, -1),
    (histograms.leakage, excess.least_leakage, 1),
]


def population(random, n_groups, n_levels):
    shares = random.dirichlet(np.ones(n_groups))[:, None]
    return (shares * random.dirichlet(np.full(n_levels, random.choice([1.0, 50.0])), n_groups))[None]


@pytest.mark.parametrize(("figure", "at_best", "sign"), BOUNDS)
def test_a_bound_seldom_passes_the_truth(figure, at_best, sign):
    random, wrong = np.random.default_rng(0), 0
    for _ in range(400):
        truth = population(random, random.integers(2, 6), random.integers(2, 7))
        counts = random.multinomial(random.choice([5, 50, 500, 50_000]), truth.ravel()).reshape(truth.shape)
        wrong += sign * (at_best(counts.astype(float), 0.05) - figure(truth)) > 0
    assert wrong <= 20


@pytest.mark.parametrize(("figure", "at_best", "sign"), BOUNDS)
def test_with_many_rows_it_is_near_the_truth(figure, at_best, sign):
    truth = np.array([[[0.2, 0.1, 0.1], [0.1, 0.2, 0.3]]])
    assert 0 < sign * (figure(truth) - at_best(1e6 * truth, 0.01)) < 0.01
