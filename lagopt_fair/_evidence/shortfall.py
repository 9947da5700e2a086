"""The leakage that a guess misses, and that an outsider with many more rows would find.

A guess p of the groups' true shares s at z gains I(z; u) less the mean of KL(s, p), and

    KL(s, p) = sum over g of (s_g - p_g) f(s_g / p_g),    f(r) = r ln(r) / (r - 1)

The row's own group stands in for the first s, and the other rows' share of the votes at z for the second.
Given z the two are independent, so noise in the votes averages out, where a probe pays for it in likelihood.
The mean is 0 if p is right, however few rows vote. It is exact where many rows vote, and where the rows that
share a cluster are of one group. It cannot see a cluster that holds no other known row.

Devroye, Györfi, Lugosi and Walk (2018) estimate the least squared error by such a product of neighbours.
"""

import torch
from torch import Tensor

from .._features import membership
from .sample import Sample


def shortfall(guess: Tensor, votes: Tensor, rows: Sample, log_prior: Tensor) -> Tensor:
    """Each row's estimate of KL(s, p), in nats. `guess` is ln p, and `votes` leave the row's person out."""
    # The highest density counts 1, so the sum is less only where nobody votes.
    shares = votes.to(guess) / votes.to(guess).sum(1, keepdim=True).clamp(min=1.0)
    log_ratio = shares.clamp(min=1e-30).log() - guess
    f = torch.where(log_ratio == 0, 1.0, log_ratio / -torch.expm1(-log_ratio))
    # A row between two kernels of a continuous u is shared as the guess would share it.
    weights = membership.weights(rows.group, rows.lean, guess.shape[1])
    own = (weights.log() + guess - log_prior[rows.stratum]).softmax(1)
    return ((own - guess.exp()) * f).sum(1)
