"""Estimates of limits that can be met.

Those for a rate and a leakage are from section 4 of Song et al. (2019). An encoder that is free to tell
everything needs no more than these, and far tighter limits can often be met, at some cost in utility.
"""

import copy
import math

import torch
from torch import Tensor

from lagopt import Problem, Status

from ..._problem.spec import ProblemSpec
from ..._terms.encoded import mean_rate
from ..._terms.leakage import Leakage
from ..._terms.measured import Rate
from ..._terms.objectives import Reconstruction
from ..._terms.strata import Strata
from . import defaults
from .encoder import BATCH_TO_JUDGE, Encoder, mean_over

_FLOORS_FOR_A_USEFUL_Z = 3


def workable_limits(spec: ProblemSpec, untrained: Encoder) -> dict[str, float]:
    """For a rate, that of a conditional VAE on the same encoder. For a leakage, the entropy of the groups."""
    limits, training, held_out, seed = spec.terms.limits, spec.training, spec.held_out, spec.seed
    found = {}
    for limit in limits:
        if isinstance(limit, Leakage):
            strata = Strata(training.task, limit.of, limit.given, limit.name)
            if strata.groups.continuous is None:
                found[limit.name] = _entropy(strata.counts)
    if rates := [limit.name for limit in limits if isinstance(limit, Rate)]:
        encoder, reconstruction = copy.deepcopy(untrained), Reconstruction()
        usual = defaults.choose([reconstruction], [], training.task)
        solution = Problem(
            reconstruction + mean_rate,
            model=encoder,
            data=training.batches(usual.batch_size, shuffle=True),
            validation=held_out.batches(BATCH_TO_JUDGE),
        ).solve(
            spec.config.solver or usual.solver, seed=seed, device=spec.device, progress=spec.config.progress
        )
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        found |= dict.fromkeys(rates, mean_over(mean_rate, encoder, held_out, seed))
    return found


def workable_gap(floor: float) -> float:
    """About the tightest limit at which a useful z can be certified, if pure noise gets `floor`."""
    return min(1.0, math.ceil(100 * _FLOORS_FOR_A_USEFUL_Z * floor) / 100)


def _entropy(counts: Tensor) -> float:
    """H(u | stratum), from strata by groups."""
    shares = counts / counts.sum()
    return float(torch.special.entr(shares).sum() - torch.special.entr(shares.sum(1)).sum())
