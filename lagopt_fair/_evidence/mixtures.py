"""Densities of z, for rows whose means and deviations are known."""

import math

import torch
from torch import Tensor

from .._precision import in_float64
from .sample import Sample

_BLOCK_OF_DRAWS, _BLOCK_OF_ROWS = 64, 2_048


def kl_from_prior(mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(q(z | x, u), N(0, I)) of each row, in nats."""
    return (0.5 * (mean.square() + torch.expm1(2 * log_std)) - log_std).sum(1)


def mixture_of(rows: Sample) -> Tensor:
    """The mean Q of the rows' densities, as coefficients for `log_density`.

    Each row's log density is linear in (z ** 2, z, 1), so that a block of them is one matrix product.
    """
    mean, std = in_float64(rows.mean), in_float64(rows.std)
    precision = std**-2
    constant = -(0.5 * precision * mean.square() + std.log()).sum(1, keepdim=True) - math.log(len(rows))
    return torch.cat([-0.5 * precision, precision * mean, constant], dim=1)


def log_density(z: Tensor, coefficients: Tensor) -> Tensor:
    """ln Q(z) but for a constant, in blocks that fit the processor's cache. It is in float64."""
    z = in_float64(z)
    powers = torch.cat([z.square(), z, z.new_ones(len(z), 1)], dim=1)
    scale = 1 if z.is_cpu else 16
    total = z.new_full((len(z),), -math.inf)
    part = torch.empty_like(total)  # Small results kept between the blocks would fragment the heap.
    # A small group takes more draws at once, or the calls would cost more than the products.
    n_draws = _BLOCK_OF_DRAWS * scale * max(1, _BLOCK_OF_ROWS // max(1, len(coefficients)))
    draws = list(zip(powers.split(n_draws), part.split(n_draws), strict=True))
    for block in coefficients.split(_BLOCK_OF_ROWS * scale):
        for some, into in draws:
            into.copy_(_log_sum_exp(some @ block.T))
        total = torch.logaddexp(total, part)
    return total


def _log_sum_exp(block: Tensor) -> Tensor:
    """Once the peak is taken off, float32 is exact to 1e-6 and much faster; so is exp short of underflow."""
    peak = block.amax(1, keepdim=True)
    return block.sub_(peak).float().clamp_(min=-60.0).exp_().sum(1).log() + peak[:, 0]
