"""Train to the limits, and add noise where training alone does not reach them."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lagopt import (
    ConstraintResult,
    DescentAscent,
    Multiplier,
    Objective,
    Problem,
    RandomStream,
    Solution,
    Status,
    inspect_term,
)

from .._model.encoder import Encoded, Encoder
from .._model.task import Rows
from .verdict import LimitWarning, Verdict, on_cpu

BATCH_TO_JUDGE = 1024

_LEAST_NOISE, _NOISE_GROWTH, _MOST_NOISE = 0.02, 4.0, 300.0
_CLOSE_ENOUGH = 0.85


@dataclass
class Trainer:
    """Holds the latest `results`, always those of the encoder as it now stands.

    Attributes:
        solved: A solution of `problem` that takes the place of the first run.
        checkpoints: A folder with a file for each run. A restart passes through the ended ones again.
    """

    problem: Problem[Encoded]
    solver: DescentAscent
    multipliers: Mapping[str, float | Multiplier]
    seed: int
    device: torch.device
    progress: bool | None
    solved: Solution | None = None
    checkpoints: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        assert isinstance(self.problem.model, Encoder)
        self.encoder = self.problem.model
        self.solutions: list[Solution] = []
        self.results: Mapping[str, ConstraintResult] = {}

    def train(self, spared: Collection[str] = ()) -> None:
        """The first call runs the whole solver; later ones go on from there, briefly and gently.

        No noise is added for the sake of the `spared` limits.
        """
        solver, multipliers = self.solver, self.multipliers
        if self.solutions:
            solver = solver.continued(self.solutions[0], 0.3)
            multipliers = self.solutions[-1].starts(multipliers)
        self.encoder.noise_share = 0.0
        seed = self.seed + len(self.solutions)
        solution, self.solved = self.solved, None
        if solution is None:
            name = f"run-{len(self.solutions) + 1}.pt"
            checkpoint = None if self.checkpoints is None else Path(self.checkpoints, name)
            solution = self.problem.solve(
                solver,
                multipliers=multipliers,
                seed=seed,
                device=self.device,
                progress=self.progress,
                checkpoint=checkpoint,
            )
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        if solution.status is Status.NOT_FINITE:
            measurable = all(on_cpu(each.value).isfinite().all() for each in solution.constraints.values())
            if measurable and not self.solutions and not solution.step:
                raise ValueError(f"Nothing was learned. {solution.message}")
            warnings.warn(f"Training ended early. {solution.message}", LimitWarning, stacklevel=2)
        self.solutions.append(solution)
        self.results = solution.constraints
        unmet = [name for name, result in self.results.items() if not result.met and name not in spared]
        if unmet and all(map(self._yields_to_noise, unmet)):
            self._add_noise([name for name in self.results if name not in spared])

    @property
    def history(self) -> pd.DataFrame:
        parts: list[pd.DataFrame] = []
        steps = 0
        for solution in self.solutions:
            part = solution.history.iloc[1 if parts else 0 :]
            parts.append(part.set_axis(part.index + steps))
            steps += solution.steps
        return pd.concat(parts)

    def outputs(self, rows: Rows) -> list[Encoded]:
        with torch.no_grad():
            return [self.encoder(batch) for batch in rows.batches(BATCH_TO_JUDGE)]

    def learns(self, name: str) -> bool:
        """Whether this limit's multiplier is learned, so that training can be steered to it."""
        return Multiplier.of(self.multipliers.get(name)).is_learned

    def verdict(self, name: str) -> Verdict:
        multiplier = self.solutions[-1].constraints[name].multiplier
        return Verdict.of(self.results[name], self.problem.constraints[name], multiplier)

    def _yields_to_noise(self, name: str) -> bool:
        return self.learns(name) and inspect_term(self.problem.constraints[name]).hints.falls_with_noise

    def _add_noise(self, names: Sequence[str]) -> None:
        """Find about the least noise that meets the limits it lowers, and keep it if all are then met."""
        lowered = list(filter(self._yields_to_noise, names))
        too_little, enough, best = _LEAST_NOISE / _NOISE_GROWTH, math.inf, self.results
        variance, narrowings = _LEAST_NOISE, 0
        while narrowings < 3:
            results = self._with_noise(variance)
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
            self.encoder.noise_share, self.results = _share_of(enough), best
        else:
            self.encoder.noise_share = 0.0

    def _with_noise(self, variance: float) -> Mapping[str, ConstraintResult]:
        """Judge the limits afresh, with no step of training."""
        self.encoder.noise_share = _share_of(variance)
        return self.problem.start(self.solver, seed=self.seed, device=self.device).finish().constraints


@torch.no_grad()
def mean_over(term: Objective[Encoded], encoder: Encoder, rows: Rows, seed: int) -> float:
    with RandomStream(seed, rows.group.device):
        total = sum(float(term(encoder(part))) * len(part) for part in rows.batches(BATCH_TO_JUDGE))
    return total / len(rows)


def _share_of(variance: float) -> float:
    return 1 - 1 / (1 + variance)


def _uses_its_limit(result: Any) -> bool:
    return bool((on_cpu(result.value) >= _CLOSE_ENOUGH * on_cpu(result.limit)).any())
