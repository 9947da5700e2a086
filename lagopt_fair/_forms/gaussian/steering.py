"""Aiming a further round of training at leakage that the adversary cannot see.

At a high rate, z has clusters too small for the adversary, and the audit finds the groups in them. A larger
multiplier on the leakage does not remove those. A lower rate does:

    hidden(rate) = hidden now * exp(_GROWTH * (rate - rate now))

So the adversary's figure, which is cheap to lower, gets a small share of the limit. The rate is then set so
that the hidden leakage fits in the rest.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import nn

from lagopt import Constraint, Multiplier, Problem, Processes, RandomStream

from ..._evidence.information import forecast_information
from ..._evidence.sample import Sample
from ..._networks import evaluating
from ..._terms.adversary import is_built_in
from ..._terms.encoded import Encoded, mean_rate
from ..._terms.leakage import Leakage
from ..._terms.measured import Rate
from .encoder import outputs_of
from .problem import Setup, restated

_GROWTH = 0.3  # It is 0.2 on Adult, and 0.4 on the paper's version of it.
_HIDDEN_SHARE = 0.75
_DRAWS_TIMES_LIMIT, _FEWEST_DRAWS, _MOST_DRAWS = 300, 2_000, 10_000


class Steered(NamedTuple):
    """`would_miss` says that the encoder, as it is now, is forecast to fail a leakage's audit."""

    problem: Problem[Encoded]
    would_miss: bool


def leakages_to_steer(setup: Setup, problem: Problem[Encoded]) -> list[Leakage]:
    """A solver of the user's is run as it is."""
    limits = _learned(problem.constraints, setup.multipliers) if setup.spec.config.solver is None else []
    return [each for each in limits if isinstance(each, Leakage) and is_built_in(each)]


def steered(setup: Setup, problem: Problem[Encoded]) -> Steered:
    """The problem for the next round, from the present weights. Its verdicts are still on the same limits."""
    leakages = leakages_to_steer(setup, problem)
    if not leakages:
        return Steered(problem, False)
    rate, forecasts = Processes().first(_forecast(setup, problem, leakages))
    changed: list[Constraint[Encoded]] = []
    ceiling, would_miss = math.inf, False
    for leakage, (seen, hidden) in zip(leakages, forecasts, strict=True):
        room = max(leakage.limit - leakage.interval_width, leakage.limit / 3)
        would_miss |= seen + hidden > room
        fitting = max(_HIDDEN_SHARE * room, 1e-6)
        ceiling = min(ceiling, rate + math.log(fitting / max(hidden, fitting / 3)) / _GROWTH)
        changed.append(leakage.with_headroom(min(max(hidden, 0.0), fitting) + leakage.interval_width))
    ceiling = max(ceiling, rate / 3)
    for limit in _learned(problem.constraints, setup.multipliers):
        if isinstance(limit, Rate) and ceiling < limit.limit:
            changed.append(limit.restated(ceiling, limit.name, limit.tolerance + limit.limit - ceiling))
    return Steered(restated(problem, changed), would_miss)


def _learned(
    limits: Mapping[str, Constraint[Encoded]], multipliers: Mapping[str, float | Multiplier]
) -> list[Leakage | Rate]:
    return [
        limit
        for name, limit in limits.items()
        if isinstance(limit, Leakage | Rate)
        and math.isfinite(limit.limit)
        and Multiplier.of(multipliers.get(name)).is_learned
    ]


@torch.no_grad()
def _forecast(
    setup: Setup, problem: Problem[Encoded], leakages: list[Leakage]
) -> tuple[float, list[tuple[float, float]]]:
    """The rate, and of each leakage the parts that the adversary sees and misses."""
    spec, model = setup.spec, problem.model
    assert model is not None
    with RandomStream(spec.seed, spec.device), evaluating(nn.ModuleList([model, *leakages])):
        held_out, training = (
            outputs_of(model, rows.to(spec.device)) for rows in (spec.held_out, spec.training)
        )
        rate = sum(float(mean_rate(each)) * len(each.z) for each in held_out) / len(spec.held_out)
        forecasts = []
        for each in leakages:
            rows = each.strata.sample(held_out)
            known = Sample.joined([rows, each.strata.sample(training)])
            draws = min(max(_DRAWS_TIMES_LIMIT / max(each.limit, 1e-6), _FEWEST_DRAWS), _MOST_DRAWS)
            forecasts.append(forecast_information(rows, known, each.group_adversary, round(draws)))
    return rate, forecasts
