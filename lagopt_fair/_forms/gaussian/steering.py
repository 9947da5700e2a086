"""Meeting leakage that the adversary cannot see, without an audit for each try.

At a high rate, z has clusters too small for the adversary, and the audit finds the groups in them. A larger
multiplier on the leakage does not remove those. Added noise does, and so does a lower rate:

    hidden(rate) = hidden now * exp(_GROWTH * (rate - rate now))

So the adversary's figure, which is cheap to lower, gets a small share of the limit. The rate is then set so
that the hidden leakage fits in the rest. A forecast only steers: every verdict is an audit's.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from lagopt import Constraint, Multiplier, Problem, Processes, RandomStream

from ..._evidence.information import forecast_information
from ..._evidence.sample import Sample
from ..._networks import evaluating
from ..._terms.encoded import Encoded, mean_rate
from ..._terms.leakage import Leakage
from ..._terms.measured import Rate
from .encoder import Encoder, NoisyEncoder, outputs_of
from .problem import Setup, restated

_GROWTH = 0.35  # Measured on the paper's task.
_HIDDEN_SHARE = 0.8
_TARGET_USAGE = 0.9  # A failed audit costs far more than a little too much noise.
_VARIANCES = (0.02, 0.08, 0.3, 1.0)  # Of the noise to try, over that of what is left of z.


@dataclass(frozen=True)
class LeakageForecast:
    """The rate, and by the name of each leakage the parts that its adversary sees and misses."""

    rate: float
    parts: Mapping[str, tuple[float, float]]

    @classmethod
    @torch.no_grad()
    def of(cls, setup: Setup, problem: Problem[Encoded], variance: float = 0.0) -> "LeakageForecast":
        """At the present weights, with noise of this variance added."""
        assert isinstance(problem.model, Encoder)
        spec, leakages = setup.spec, leakages_to_steer(setup, problem)
        model, parts = NoisyEncoder.with_variance(problem.model, variance), {}
        with RandomStream(spec.seed, spec.device), evaluating(nn.ModuleList([model, *leakages])):
            held_out = outputs_of(model, spec.held_out.to(spec.device))
            training = outputs_of(model, spec.training.to(spec.device))
            for each in leakages:
                rows = each.strata.sample(held_out)
                known = Sample.joined([rows, each.strata.sample(training)])
                parts[each.name] = forecast_information(rows, known, each.group_adversary)
        rate = sum(float(mean_rate(each)) * len(each.z) for each in held_out) / len(spec.held_out)
        return cls(*Processes().first((rate, parts)))

    def usage(self, problem: Problem[Encoded]) -> float:
        """The largest share of its budget that a leakage takes. Over 1, its audit is expected to fail."""
        return max((sum(self.parts[each.name]) / _budget(each) for each in self._among(problem)), default=0.0)

    def steered(self, setup: Setup, problem: Problem[Encoded]) -> Problem[Encoded]:
        """The problem for the next round. A lower rate gets a tolerance that reaches the stated limit."""
        changed: list[Constraint[Encoded]] = []
        ceiling = math.inf
        for leakage in self._among(problem):
            fitting, hidden = _HIDDEN_SHARE * _budget(leakage), max(self.parts[leakage.name][1], 0.0)
            ceiling = min(ceiling, self.rate + math.log(fitting / max(hidden, fitting / 3)) / _GROWTH)
            changed.append(leakage.with_headroom(min(hidden, fitting) + leakage.interval_width))
        # A checkpoint is tied to its limits, and must resume on a machine that rounds in another way.
        ceiling = float(f"{max(ceiling, self.rate / 3):.3g}")
        for limit in _learned(setup, problem):
            if isinstance(limit, Rate) and ceiling < limit.limit:
                changed.append(limit.restated(ceiling, limit.name, limit.tolerance + limit.limit - ceiling))
        return restated(problem, changed)

    def least_noise(self, setup: Setup, problem: Problem[Encoded]) -> float | None:
        """About the variance with which every leakage fits, or None if no moderate one will do."""
        last_std, last_usage = 0.0, self.usage(problem)
        for variance in _VARIANCES:
            usage = self.of(setup, problem, variance).usage(problem)
            if usage <= _TARGET_USAGE:
                share = (last_usage - _TARGET_USAGE) / (last_usage - usage)
                return float(last_std + share * (variance**0.5 - last_std)) ** 2
            last_std, last_usage = variance**0.5, usage
        return None

    def _among(self, problem: Problem[Encoded]) -> list[Leakage]:
        limits = (problem.constraints[name] for name in self.parts)
        return [each for each in limits if isinstance(each, Leakage) and math.isfinite(each.limit)]


def leakages_to_steer(setup: Setup, problem: Problem[Encoded]) -> list[Leakage]:
    """A solver of the user's is run as it is."""
    limits = _learned(setup, problem) if setup.spec.config.solver is None else []
    return [each for each in limits if isinstance(each, Leakage)]


def _learned(setup: Setup, problem: Problem[Encoded]) -> list[Leakage | Rate]:
    return [
        limit
        for name, limit in problem.constraints.items()
        if isinstance(limit, Leakage | Rate)
        and limit.is_built_in
        and math.isfinite(limit.limit)
        and Multiplier.of(setup.multipliers.get(name)).is_learned
    ]


def _budget(leakage: Leakage) -> float:
    """What the audit may find, if the upper end of its interval is to keep the limit."""
    return max(leakage.limit - leakage.interval_width, leakage.limit / 3, 1e-9)
