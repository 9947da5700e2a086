"""An upper bound on the gap that any classifier on z can have between two groups.

The gap is at most the total variation TV(P_a, P_b) between the groups' laws of z. With Q_g the mean of the
encoder's densities over n_g independent rows of group g, and except with probability d1 + d2,

    TV(P_a, P_b) <= mean of tanh(|ln Q_a(z) - ln Q_b(z)| / 2)  over draws z from Q_a and from Q_b
                    + an empirical Bernstein term for those draws (d2)
                    + sqrt((1/n_a + 1/n_b) ln(1/d1) / 2).

Once the encoder is frozen, the pair that is truly furthest apart is fixed, though unknown. The largest of
the pairs' bounds is at least that pair's, so each may have the whole risk.

docs/certificates.md gives the argument and its assumptions.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..._evidence.mixtures import log_density, mixture_of
from ..._evidence.sample import Sample
from ..._precision import float64_device

_DRAWS = 16_000
_LEAST_DRAWS_A_GROUP = 2_000
_SHARE_FOR_DRAWS = 0.1


class Certificate(NamedTuple):
    """`bound` is the promise. `distance` is its first term, for the pair of groups that decides it."""

    bound: float
    distance: float


def certify(rows: Sample, shape: tuple[int, int], risk: float, effort: float = 1.0) -> Certificate:
    """Bound the widest gap of two groups in any stratum, wrongly with probability at most `risk`.

    Args:
        rows: One for each person, none of which influenced the encoder.
        shape: The numbers of strata and of groups. A group with no rows gives the bound 1.
        effort: Below 1, takes only this share of the draws: a quick forecast of the bound, and no promise.
    """
    n_strata, n_groups = shape
    rows = rows.to(float64_device(rows.mean.device))
    counts = torch.bincount(rows.stratum * n_groups + rows.group, minlength=n_strata * n_groups)
    if not counts.all() or not (rows.mean.isfinite().all() and rows.std.isfinite().all()):
        return Certificate(1.0, 1.0)
    draws = _draws_a_group(n_groups)
    taken = round(effort * draws)
    by_stratum = [_distances(rows[rows.stratum == each], n_groups, taken) for each in range(n_strata)]
    distance, variance = (torch.stack(part).cpu() for part in zip(*by_stratum, strict=True))
    log_term = math.log(2 / (risk * _SHARE_FOR_DRAWS))
    # Maurer and Pontil (2009), theorem 11, which holds for draws that are independent but not alike.
    bernstein = (variance * log_term / draws).sqrt() + 7 * log_term / (3 * (2 * draws - 1))
    bounds = distance + bernstein + _row_term(counts.cpu().reshape(shape), risk)
    bounds = bounds.masked_fill(torch.eye(n_groups, dtype=torch.bool), 0.0).nan_to_num(1.0)
    return Certificate(min(1.0, float(bounds.max())), float(distance.flatten()[bounds.argmax()]))


def least_bounds(counts: Tensor, risk: float) -> Tensor:
    """What a z of pure noise would be certified at, for each stratum and pair, given the rows in `counts`."""
    n_groups = counts.shape[1]
    log_term = math.log(2 / (risk * _SHARE_FOR_DRAWS))
    least = _row_term(counts, risk) + 7 * log_term / (3 * (2 * _draws_a_group(n_groups) - 1))
    return least.masked_fill(torch.eye(n_groups, dtype=torch.bool), 0.0)


def _row_term(counts: Tensor, risk: float) -> Tensor:
    """McDiarmid's inequality: one row moves TV(Q_a, Q_b) by at most 1 / n_g."""
    inverse = 1 / counts.double()
    log_term = -math.log(risk * (1 - _SHARE_FOR_DRAWS))
    return ((inverse[:, :, None] + inverse[:, None, :]) * log_term / 2).sqrt()


def _draws_a_group(n_groups: int) -> int:
    return max(_LEAST_DRAWS_A_GROUP, _DRAWS // n_groups)


def _distances(rows: Sample, n_groups: int, draws: int) -> tuple[Tensor, Tensor]:
    """For each pair of groups, the mean and the sample variance of the tanh over both groups' draws."""
    groups = [rows[rows.group == group] for group in range(n_groups)]
    mixtures = [mixture_of(group) for group in groups]
    sums, squares = [], []
    for index, group in enumerate(groups):
        chosen = group[torch.randint(len(group), (draws,), device=group.mean.device)]
        z = chosen.mean.double() + chosen.std.double() * torch.randn_like(chosen.mean, dtype=torch.float64)
        log_densities = torch.stack([log_density(z, mixture) for mixture in mixtures], dim=1)
        apart = ((log_densities - log_densities[:, index, None]).abs() / 2).tanh()
        sums.append(apart.sum(0))
        squares.append(apart.square().sum(0))
    total, total_of_squares = torch.stack(sums), torch.stack(squares)
    mean = (total + total.T) / (2 * draws)
    variance = (total_of_squares + total_of_squares.T - 2 * draws * mean.square()) / (2 * draws - 1)
    return mean, variance.clamp(min=0.0)
