"""Train to the limits, and add noise where training alone does not reach them."""

import copy
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from lagopt import (
    Constraint,
    ConstraintResult,
    Multiplier,
    Problem,
    Solution,
    Status,
    inspect_term,
)

from ..._precision import on_cpu
from ..._terms.encoded import Encoded
from ..._terms.measured import Rate
from ..._verdict import LimitWarning, Verdict
from .encoder import Encoder, NoisyEncoder
from .problem import Setup, restated
from .rounds import solve_in_rounds

_LEAST_NOISE, _NOISE_GROWTH, _MOST_NOISE = 0.02, 4.0, 300.0
_CLOSE_ENOUGH = 0.85


class Trainer:
    """Holds the latest `results`, always those of `model`: the encoder as it now stands, with any noise.

    Args:
        solution: Of the problem. Noise is added if that meets the limits that it missed.
        spared: The limits that no noise is added for.
    """

    def __init__(
        self, setup: Setup, problem: Problem[Encoded], solution: Solution, spared: Collection[str]
    ) -> None:
        assert isinstance(problem.model, Encoder)
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        if solution.status is Status.NOT_FINITE:
            measurable = all(on_cpu(each.value).isfinite().all() for each in solution.constraints.values())
            if measurable and not solution.step:
                raise ValueError(f"Nothing was learned. {solution.message}")
            warnings.warn(f"Training ended early. {solution.message}", LimitWarning, stacklevel=2)
        self.setup, self.problem, self.solution = setup, problem, solution
        self.model = NoisyEncoder(problem.model)
        self.results: Mapping[str, ConstraintResult] = {
            name: _at_stated_limit(result, problem.constraints[name])
            for name, result in solution.constraints.items()
        }
        unmet = [name for name, result in self.results.items() if not result.met and name not in spared]
        if unmet and all(map(self._yields_to_noise, unmet)):
            self._add_least_noise([name for name in self.results if name not in spared])

    @classmethod
    def train(cls, setup: Setup, problem: Problem[Encoded], spared: Collection[str]) -> Self:
        return cls(setup, problem, solve_in_rounds(setup, problem), spared)

    def add_noise(self, share: float) -> None:
        """Replace this share of z by noise, and judge the limits again: a floor may no longer hold."""
        if share:
            self.model = self.model.noisier(share)
            self.results = self._judged(self.model)

    def learns(self, name: str) -> bool:
        """Whether this limit's multiplier is learned, so that training can be steered to it."""
        return Multiplier.of(self.setup.multipliers.get(name)).is_learned

    def verdict(self, name: str) -> Verdict:
        multiplier = self.solution.constraints[name].multiplier
        return Verdict.of(self.results[name], self.problem.constraints[name], multiplier)

    def _yields_to_noise(self, name: str) -> bool:
        return self.learns(name) and inspect_term(self.problem.constraints[name]).hints.falls_with_noise

    def _add_least_noise(self, names: Sequence[str]) -> None:
        """Find about the least noise that meets the limits it lowers, and keep it if all are then met."""
        lowered = list(filter(self._yields_to_noise, names))
        too_little, enough, best = _LEAST_NOISE / _NOISE_GROWTH, math.inf, self.results
        variance, narrowings = _LEAST_NOISE, 0
        while narrowings < 3:
            results = self._judged(self._with_noise(variance))
            if all(results[name].met for name in lowered):
                enough, best = variance, results
                if any(not self.results[name].met and _uses_its_limit(results[name]) for name in lowered):
                    break
            else:
                too_little = variance
            if math.isinf(variance):
                break
            if math.isfinite(enough):
                variance, narrowings = math.sqrt(too_little * enough), narrowings + 1
            else:
                variance = variance * _NOISE_GROWTH if variance < _MOST_NOISE else math.inf
        if all(best[name].met for name in names):
            self.model, self.results = self._with_noise(enough), best

    def _with_noise(self, variance: float) -> NoisyEncoder:
        """`variance` is the ratio of the noise to what is left of z."""
        return NoisyEncoder(self.model.encoder, 1 - 1 / (1 + variance))

    def _judged(self, model: NoisyEncoder) -> Mapping[str, ConstraintResult]:
        """Judge the limits afresh, with no step of training."""
        spec, problem = self.setup.spec, restated(self.problem, model=model)
        state = copy.deepcopy(model.state_dict())
        confidence = spec.config.solver_confidence
        run = problem.start(self.setup.solver, confidence=confidence, seed=spec.seed, device=spec.device)
        model.load_state_dict(state)  # The start moves batch statistics, and the encoder may be certified.
        return run.finish().constraints


def _at_stated_limit(result: ConstraintResult, limit: Constraint[Encoded]) -> ConstraintResult:
    """Training may have held the rate under a lower one."""
    if not isinstance(limit, Rate) or float(result.limit) == limit.limit:
        return result
    met = bool(on_cpu(result.bound) <= limit.limit + limit.tolerance)
    return replace(result, limit=limit.limit, met=met)


def _uses_its_limit(result: Any) -> bool:
    return bool((on_cpu(result.value) >= _CLOSE_ENOUGH * on_cpu(result.limit)).any())
