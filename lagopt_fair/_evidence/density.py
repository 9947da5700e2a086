"""A probe that knows the encoder's densities, and so sees clusters too small for any classifier to learn.

Each known row j of another person, in the same stratum, votes for its own group with its density at z:

    votes_g(z) = sum over rows j of group g of q_j(z) / max over rows j of q_j(z)

The ratio of two groups' votes is that of their mixture densities, times the prior odds. It often rests on
one or two rows and is then far too confident. So a simpler guess gets one vote, and the result is calibrated.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lagopt.threads import in_parallel

from .._features import membership
from .._precision import in_float64, without_autocast
from .mixtures import mixture_of
from .probes import MOST_ROWS
from .sample import Sample

_MOST_MEANS = 4_000_000  # Rows times dimensions.
_LARGEST_IN_FLOAT32 = 1e5  # Terms that sum to less keep a log density exact to about 0.01.
_BLOCK_OF_DRAWS, _BLOCK_OF_ROWS, _DRAWS_A_JOB = 256, 1_024, 2_048
_NO_PEAK = torch.finfo(torch.float32).min  # Finite, since -inf less -inf is NaN.


class _Votes(NamedTuple):
    """For each draw of z, the log of the highest density, and each group's sum of densities over that one."""

    peak: Tensor
    by_group: Tensor

    def plus(self, other: "_Votes") -> "_Votes":
        peak = torch.maximum(self.peak, other.peak)
        ours, theirs = (each.by_group * (each.peak - peak).exp()[:, None] for each in (self, other))
        return _Votes(peak, ours + theirs)


@without_autocast()
def density_votes(z: Tensor, rows: Sample, known: Sequence[Sample], n_groups: int) -> list[Tensor]:
    """The votes, draws by groups, for one `z` of each of the `rows`.

    First come those of all the `known` rows. Of several parts the first also votes alone, as the encoder may
    treat it apart.
    """
    most = min(MOST_ROWS, _MOST_MEANS // z.shape[1])
    share = min(1.0, most / sum(map(len, known)))
    first, *others = (_votes(z, rows, part.at_most(math.ceil(share * len(part))), n_groups) for part in known)
    total = first
    for other in others:
        total = total.plus(other)
    return [votes.by_group.to(z) for votes in ([total, first] if others else [total])]


def density_guess(votes: Tensor, prior: Tensor) -> Tensor:
    """An uncalibrated log p(u | z, stratum). `prior`, in log shares, gets the one extra vote."""
    return (votes.to(prior) + prior.exp()).log().log_softmax(1)


def _votes(z: Tensor, rows: Sample, known: Sample, n_groups: int) -> _Votes:
    # A log density is a small difference of large terms, which may need float64.
    z = in_float64(z)
    rows, known = rows.to(z.device), known.to(z.device)
    powers = torch.cat([z.square(), z, z.new_ones(len(z), 1)], dim=1)
    votes = _no_votes(powers, n_groups)
    by_person = rows.person.argsort()
    known = known[known.person.argsort()]
    for stratum in known.stratum.unique():
        which = by_person[rows.stratum[by_person] == stratum]
        if len(which):
            voters = known[known.stratum == stratum]
            parts = which.split(_DRAWS_A_JOB if powers.is_cpu else len(which))
            jobs = (partial(_votes_in_blocks, powers[at], rows.person[at], voters, n_groups) for at in parts)
            for at, found in zip(parts, in_parallel(*jobs), strict=True):
                votes.peak[at], votes.by_group[at] = found
    return votes


def _votes_in_blocks(powers: Tensor, person: Tensor, known: Sample, n_groups: int) -> _Votes:
    """Both sides are sorted by person, so that few blocks hold a row that must be left out."""
    scale = 1 if powers.is_cpu else 16
    # Without the 1 / n of a mixture, so that a row counts the same in a part of any size.
    coefficients = mixture_of(known)
    coefficients[:, -1] += math.log(len(known))
    votes, new = _no_votes(powers, n_groups), _no_votes(powers, n_groups)
    if (powers.abs().amax(0) * coefficients.abs().amax(0)).sum() < _LARGEST_IN_FLOAT32:
        powers, coefficients = powers.float(), coefficients.float()
    blocks = _blocks(person, _BLOCK_OF_DRAWS * scale)
    for where, lowest, highest in _blocks(known.person, _BLOCK_OF_ROWS * scale):
        voters, columns = known[where], coefficients[where].T.contiguous()
        weights = membership.weights(voters.group, voters.lean, n_groups).float()
        for some, first, last in blocks:
            log_densities = powers[some] @ columns
            if first <= highest and lowest <= last:
                log_densities.masked_fill_(person[some, None] == voters.person, -math.inf)
            peak = log_densities.amax(1).clamp_(min=_NO_PEAK)
            # Once the peak is taken off, float32 is enough; and exp is slow where it underflows.
            densities = log_densities.sub_(peak[:, None]).float().clamp_(min=-60.0).exp_()
            new.peak[some], new.by_group[some] = peak, densities @ weights
        votes = votes.plus(new)
    return votes


def _no_votes(powers: Tensor, n_groups: int) -> _Votes:
    return _Votes(powers.new_full((len(powers),), _NO_PEAK), powers.new_zeros(len(powers), n_groups))


def _blocks(person: Tensor, size: int) -> list[tuple[slice, int, int]]:
    """Each block of rows, with its first and last person."""
    blocks = enumerate(person.cpu().split(size))
    return [(slice(at * size, (at + 1) * size), int(block[0]), int(block[-1])) for at, block in blocks]
