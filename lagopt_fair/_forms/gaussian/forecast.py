"""The bound that a gap's certificate is expected to give, as a function that training can follow.

    bound  = floor + slack * sqrt(x),    x = alpha * I + beta * (exp(R) - 1)
    alpha  = 8 * (0.4 / slack) ** 2
    beta   = d * max over pairs of groups a, b of (1 / n_a + 1 / n_b) * (0.4 / slack_ab) ** 2
    margin = min(sqrt(max over pairs of (1 / n_a + 1 / n_b)), slack) / 4

I is the leakage if all groups were of one size, R the rate, d the dimension of z, and n_a the sealed rows of
group a. `floor` is the bound that pure noise gets, and `slack` is the limit less that floor: slack_ab is the
same for one pair. So the limit is met while x <= 1. The first term of x is the groups' true distance. The
second is the error of estimating a group's law by a mixture of only n_a densities. Training stays `margin`
under the limit, for the sampling error of the sealed rows.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .certificate import least_bounds

# Between laws that differ a little, TV is about 0.4 sqrt(chi-square), and chi-square about 8 I(z; u).
_TV_PER_ROOT_CHI_SQUARE = 0.4
_CHI_SQUARE_PER_NAT = 8.0


@dataclass(frozen=True, eq=False)
class Forecast:
    """The constants of the formula. `counts` holds the n, strata by groups."""

    counts: Tensor
    floor: float
    slack: float
    alpha: float
    beta: float
    margin: float

    @classmethod
    def of(cls, counts: Tensor, limit: float, risk: float, dimensions: int) -> Self:
        pairs = 1 - torch.eye(counts.shape[1])
        inverse_counts = (1 / counts[:, :, None] + 1 / counts[:, None, :]) * pairs
        floors = least_bounds(counts, risk)
        slacks = (min(limit, 1.0) - floors).clamp(min=1e-3)
        slack = float(slacks.min())
        return cls(
            counts,
            floor=min(float(floors.max()), limit),
            slack=slack,
            alpha=(_TV_PER_ROOT_CHI_SQUARE / slack) ** 2 * _CHI_SQUARE_PER_NAT,
            beta=dimensions * float((inverse_counts * (_TV_PER_ROOT_CHI_SQUARE / slacks) ** 2).max()),
            margin=min(math.sqrt(float(inverse_counts.max())), slack) / 4,
        )

    def terms(self, leakage: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        """The two terms of x. Once the second is over 1 it goes on as a line, so that no step can explode."""
        bend = rate.clamp(max=math.log1p(1 / self.beta))
        return self.alpha * leakage, self.beta * (bend.exp() * (1 + rate - bend) - 1)
