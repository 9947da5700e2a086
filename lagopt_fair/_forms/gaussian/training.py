"""Train to the limits, and add noise where training alone does not reach them."""

import copy
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

from torch import nn

from lagopt import Constraint, ConstraintResult, Multiplier, Problem, Solution, Status, inspect_term

from ..._precision import on_cpu
from ..._terms.encoded import Encoded
from ..._terms.measured import Rate
from ..._terms.objectives import LabelLoss, Reconstruction
from ..._verdict import LimitWarning, Verdict
from .encoder import Encoder, NoisyEncoder
from .problem import Setup, restated
from .rounds import Multipliers, Round

_LEAST_NOISE, _NOISE_GROWTH, _MOST_NOISE = 0.02, 4.0, 300.0
_CLOSE_ENOUGH = 0.85
_SECOND_ROUND, _REFIT = 0.3, 0.1  # Shares of the first round's steps.


class Trainer:
    """Holds the latest `results`, always those of `model`: the encoder as it now stands, with any noise.

    Args:
        solution: Of the problem, with noise of this `variance`. More is added if that meets the limits.
        spared: The limits that no noise is added for.
    """

    def __init__(
        self,
        setup: Setup,
        problem: Problem[Encoded],
        solution: Solution,
        spared: Collection[str],
        variance: float = 0.0,
    ) -> None:
        assert isinstance(problem.model, Encoder)
        if solution.status is Status.NOT_FINITE:
            measurable = all(on_cpu(each.value).isfinite().all() for each in solution.constraints.values())
            if measurable and not solution.step:
                raise ValueError(f"Nothing was learned. {solution.message}")
            warnings.warn(f"Training ended early. {solution.message}", LimitWarning, stacklevel=2)
        self.setup, self.problem, self.solution = setup, problem, solution
        self.model = self._known_to_objective = NoisyEncoder.with_variance(problem.model, variance)
        self.results: Mapping[str, ConstraintResult] = {
            name: _at_stated_limit(result, problem.constraints[name])
            for name, result in solution.constraints.items()
        }
        unmet = self._unmet(spared)
        if unmet and all(map(self._yields_to_noise, unmet)):
            self._add_least_noise([name for name in self.results if name not in spared], variance)

    @classmethod
    def train(cls, setup: Setup, problem: Problem[Encoded], spared: Collection[str]) -> Self:
        return cls.after(setup, problem, steered_rounds(setup, problem), spared)

    @classmethod
    def after(cls, setup: Setup, problem: Problem[Encoded], last: Round, spared: Collection[str]) -> Self:
        """Noise is far quicker than the solver's repairs, which are left for what it does not meet."""
        assert isinstance(problem.model, Encoder)
        may_add_noise = not any(map(_rests_on_an_adversary, problem.constraints.values()))
        forecast = last.forecast if last.would_miss and may_add_noise else None
        if forecast and (variance := forecast.least_noise(setup, problem)):
            noisy = NoisyEncoder.with_variance(problem.model, variance)
            terms = cast(nn.Module, problem.objective)
            without_noise = copy.deepcopy(terms.state_dict())
            _refit_objective(setup, problem, noisy)
            solution = _judged(setup, restated(problem, model=noisy), last.multipliers(setup, problem))
            trainer = cls(setup, problem, replace(solution, history=last.history()), spared, variance)
            if not trainer._unmet(spared):
                return trainer
            terms.load_state_dict(without_noise)
        solution = last.run.solve()
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        return cls(setup, problem, replace(solution, history=last.history()), spared)

    def add_noise(self, share: float) -> None:
        """Replace this share of z by noise, and judge the limits again: a floor may no longer hold."""
        if share:
            self.model = self.model.noisier(share)
            self.results = self._results_of(self.model)

    def refit_objective(self) -> None:
        """Let the decoder learn any noise added after training. A solver of the user's is not run again."""
        if self.model is not self._known_to_objective and self.setup.spec.config.solver is None:
            _refit_objective(self.setup, self.problem, self.model)
            self._known_to_objective = self.model

    def learns(self, name: str) -> bool:
        """Whether this limit's multiplier is learned, so that training can be steered to it."""
        return Multiplier.of(self.setup.multipliers.get(name)).is_learned

    def verdict(self, name: str) -> Verdict:
        multiplier = self.solution.constraints[name].multiplier
        return Verdict.of(
            self.results[name], self.problem.constraints[name], multiplier, self.setup.spec.config.confidence
        )

    def _unmet(self, spared: Collection[str]) -> list[str]:
        return [name for name, result in self.results.items() if not result.met and name not in spared]

    def _yields_to_noise(self, name: str) -> bool:
        limit = self.problem.constraints[name]
        return (
            self.learns(name)
            and inspect_term(limit).hints.falls_with_noise
            and not _rests_on_an_adversary(limit)
        )

    def _add_least_noise(self, names: Sequence[str], tried: float) -> None:
        """Find about the least noise that meets the limits it lowers, and keep it if all are then met."""
        lowered = list(filter(self._yields_to_noise, names))
        too_little, enough, best = tried or _LEAST_NOISE / _NOISE_GROWTH, math.inf, self.results
        variance, narrowings = tried + max(tried, _LEAST_NOISE), 0
        while narrowings < 3:
            results = self._results_of(NoisyEncoder.with_variance(self.model.encoder, variance))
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
            self.model, self.results = NoisyEncoder.with_variance(self.model.encoder, enough), best

    def _results_of(self, model: NoisyEncoder) -> Mapping[str, ConstraintResult]:
        return _judged(self.setup, restated(self.problem, model=model)).constraints


def steered_rounds(setup: Setup, problem: Problem[Encoded], first: Round | None = None) -> Round:
    first = first or Round.first(setup, problem)
    return first.next(setup, problem, _SECOND_ROUND) if first.would_miss else first


def _judged(setup: Setup, problem: Problem[Encoded], multipliers: Multipliers | None = None) -> Solution:
    """Judge the limits afresh, with no step of training."""
    assert problem.model is not None
    spec, state = setup.spec, copy.deepcopy(problem.model.state_dict())
    confidence = spec.solver_confidence
    run = problem.start(
        setup.solver, multipliers=multipliers, confidence=confidence, seed=spec.seed, device=spec.device
    )
    # The start moves batch statistics, and the encoder may be certified.
    problem.model.load_state_dict(state)
    return run.finish()


def _rests_on_an_adversary(limit: Constraint[Encoded]) -> bool:
    """Whether it is judged by its adversary alone, which would find too little in a noisier z."""
    info = inspect_term(limit)
    return not info.audit and any(part.adversaries for part in info.walk())


def _refit_objective(setup: Setup, problem: Problem[Encoded], noisy: NoisyEncoder) -> None:
    """A decoder that has never met the noise is too sure of itself. The encoder stays as it is."""
    terms = [term for _, term in setup.spec.terms.objectives]
    if all(type(each) in (Reconstruction, LabelLoss) for each in terms) and problem.data is not None:
        frozen: nn.Module = copy.deepcopy(noisy).requires_grad_(False).eval()
        solver = replace(
            setup.solver, lr=_SECOND_ROUND * setup.solver.lr, steps=round(_REFIT * setup.solver.steps)
        )
        refit = Problem(problem.objective, model=frozen, data=problem.data, validation=problem.validation)
        solution = refit.solve(solver, seed=setup.spec.seed, device=setup.spec.device, progress=False)
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt


def _at_stated_limit(result: ConstraintResult, limit: Constraint[Encoded]) -> ConstraintResult:
    """Training may have held the rate under a lower one."""
    if not isinstance(limit, Rate) or result.bound is None or float(result.limit) == limit.limit:
        return result
    met = result.met and bool(on_cpu(result.bound) <= limit.limit + limit.tolerance)
    return replace(result, limit=limit.limit, met=met)


def _uses_its_limit(result: Any) -> bool:
    return bool((on_cpu(result.value) >= _CLOSE_ENOUGH * on_cpu(result.limit)).any())
