import math

import numpy as np
import pytest
import torch
from scipy import stats

from lagopt import DescentAscent, RandomStream
from lagopt_fair import FairEncoder, information
from lagopt_fair._evidence.sample import Sample
from lagopt_fair._measures.information import _log_kernels, estimate

NAMES = ["a", "b"]


def gaussian_channel(rows, dimensions, std, shift=0.0, seed=0):
    """z = x + noise with x standard normal, and the second group moved by `shift` along one axis."""
    generator = torch.Generator().manual_seed(seed)
    mean = torch.randn(rows, dimensions, dtype=torch.float64, generator=generator)
    group = (torch.arange(rows) % 4 == 0).long()
    mean[:, 0] += shift * group
    return Sample(mean, torch.full_like(mean, std), group, torch.zeros_like(group), torch.arange(rows))


def capacity(dimensions, std):
    return dimensions / 2 * math.log(1 + std**-2)


@pytest.mark.parametrize("apart", [True, False])
def test_all_estimates_reach_the_closed_forms_in_few_dimensions(apart):
    rows, reference = (gaussian_channel(5_000, 2, 1.0, shift=2.0, seed=seed) for seed in (0, 1))
    found = estimate(rows, reference if apart else None, NAMES)
    grid = np.linspace(-12, 14, 5_000)
    mixture = 0.75 * stats.norm.pdf(grid, 0, 2**0.5) + 0.25 * stats.norm.pdf(grid, 2, 2**0.5)
    leakage = -(mixture * np.log(mixture)).sum() * (grid[1] - grid[0]) - stats.norm.entropy(0, 2**0.5)
    assert found.rate == pytest.approx(1 + 0.25 * 2, abs=0.05)
    assert found.expressiveness_kernel == pytest.approx(capacity(2, 1.0), abs=0.05)
    assert found.expressiveness_lower == pytest.approx(capacity(2, 1.0), abs=0.05)
    assert found.leakage_kernel == pytest.approx(leakage, abs=0.02)
    assert found.leakage_upper == pytest.approx(leakage, abs=0.02)


def test_the_bounds_part_but_keep_their_sides_in_many_dimensions():
    found = estimate(gaussian_channel(2_000, 10, 0.2), None, NAMES)
    cap = 0.75 * math.log(1_500) + 0.25 * math.log(500)
    assert cap - 0.1 < found.expressiveness_lower <= cap + 1e-6
    assert found.expressiveness_kernel > capacity(10, 0.2) > cap
    assert found.leakage_kernel < 0 < found.leakage_upper <= stats.entropy([3, 1]) + 1e-6


def test_the_kernels_are_scipys():
    rows = gaussian_channel(300, 3, 1e-9, shift=3.0)
    rows.mean[:, 1] += rows.mean[:, 0]
    z = gaussian_channel(20, 3, 1.0, seed=1).mean
    with RandomStream(0, torch.device("cpu")):
        ours = _log_kernels(z, rows) - 1.5 * math.log(2 * math.pi)
    assert ours.numpy() == pytest.approx(stats.gaussian_kde(rows.mean.T).logpdf(z.T), rel=0.01)


def test_a_group_smaller_than_the_dimension_is_estimated():
    assert np.isfinite(estimate(gaussian_channel(12, 30, 0.5), None, NAMES)).all()


def briefly_fitted(X, sensitive_features=None, **params):
    solver = DescentAscent(lr=2e-2, steps=80, repairs=0)
    encoder = FairEncoder(limits={"rate": 50}, n_components=2, solver=solver, random_state=0, **params)
    return encoder.fit(X, sensitive_features=sensitive_features)


def test_an_encoder_is_measured_alike_at_every_call_and_either_way(make_people):
    (train, _), (test, _) = make_people(400), make_people(300, seed=1)
    encoder = briefly_fitted(train, sensitive="sex")
    state = torch.get_rng_state()
    found = information(encoder, test, reference=train)
    assert torch.equal(state, torch.get_rng_state())
    assert found.rate == pytest.approx(encoder.verdict_["rate"].estimate, rel=0.3)
    assert found == information(
        briefly_fitted(train.drop(columns="sex"), train.sex),
        test.drop(columns="sex"),
        reference=train.drop(columns="sex"),
        sensitive_features=test.sex,
        reference_sensitive_features=train.sex,
    )
    with pytest.raises(ValueError, match="reference has no row of sex=F"):
        information(encoder, test, reference=train[train.sex == "M"])
    with pytest.raises(ValueError, match="only one row"):
        information(encoder, test[:1])


def test_a_continuous_column_is_refused(make_people):
    table, _ = make_people(200)
    with pytest.raises(ValueError, match="'height' is continuous"):
        information(briefly_fitted(table, sensitive="height", continuous="height"), table)
