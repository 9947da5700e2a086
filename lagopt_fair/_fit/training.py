"""Train to the limits, and add noise where training alone does not reach them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from lagopt import Constraint, ConstraintResult, DescentAscent, Multiplier, Objective, Problem, Solution

from .._model.encoder import Encoded, Encoder
from .._model.task import Rows

BATCH_TO_JUDGE = 1024

_FIRST_NOISE, _NOISE_GROWTH = 0.04, 2.5
_CLOSE_ENOUGH = 0.85


def default_solver(training_rows: int, batch_size: int) -> DescentAscent:
    """Twelve passes, within limits. Few large steps reach a given L_r far sooner than many small ones."""
    steps = min(max(12 * training_rows // batch_size, 1_700), 10_000)
    return DescentAscent(lr=2e-2, steps=steps, repairs=3)


@dataclass
class Trainer:
    """Holds the latest `results`, always those of the encoder as it now stands."""

    encoder: Encoder
    objective: Objective[Encoded]
    constraints: Sequence[Constraint[Encoded]]
    training: Rows
    held_out: Rows
    batch_size: int
    solver: DescentAscent
    multipliers: Mapping[str, float | Multiplier]
    seed: int
    progress: bool | None

    def __post_init__(self) -> None:
        self.problem = Problem(
            self.objective,
            self.constraints,
            model=self.encoder,
            data=self.training.batches(self.batch_size, shuffle=True),
            validation=self.held_out.batches(BATCH_TO_JUDGE),
        )
        self.solutions: list[Solution] = []
        self.results: Mapping[str, ConstraintResult] = {}

    def train(self) -> None:
        """The first call runs the whole solver; later ones go on from there, briefly and gently."""
        solver, multipliers = self.solver, dict(self.multipliers)
        if self.solutions:
            solver = dataclasses.replace(
                solver, lr=solver.lr / 4, steps=max(200, self.solutions[0].steps // 3)
            )
            for name, result in self.solutions[-1].constraints.items():
                multipliers.setdefault(
                    name, Multiplier(start=float(torch.as_tensor(result.multiplier).mean()))
                )
        self.encoder.noise_share = 0.0
        seed = self.seed + len(self.solutions)
        solution = self.problem.solve(solver, multipliers=multipliers, seed=seed, progress=self.progress)
        if solution.status is solution.status.INTERRUPTED:
            raise KeyboardInterrupt
        self.solutions.append(solution)
        self.results = solution.constraints
        unmet = [name for name, result in self.results.items() if not result.met]
        if unmet and all(map(self._yields_to_noise, unmet)):
            self._add_noise()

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

    def _yields_to_noise(self, name: str) -> bool:
        setting = self.multipliers.get(name, Multiplier())
        learned = isinstance(setting, Multiplier) and setting.floor != setting.cap
        return learned and getattr(self.problem.constraints[name], "falls_with_noise", False)

    def _add_noise(self) -> None:
        """Find about the least noise that meets the limits it lowers, and keep it if all are then met."""
        lowered = list(filter(self._yields_to_noise, self.results))
        too_little, enough, best = 0.0, math.inf, self.results
        share, narrowings = _FIRST_NOISE, 0
        while too_little < 1 and narrowings < 3:
            self.encoder.noise_share = share
            results = self.problem.start(self.solver, seed=self.seed).finish().constraints
            if not all(results[name].met for name in lowered):
                too_little = share
            else:
                enough, best = share, results
                if any(not self.results[name].met and _uses_its_limit(results[name]) for name in lowered):
                    break
            narrowings += math.isfinite(enough)
            share = (too_little + enough) / 2 if math.isfinite(enough) else min(1.0, _NOISE_GROWTH * share)
        if all(result.met for result in best.values()):
            self.encoder.noise_share, self.results = enough, best
        else:
            self.encoder.noise_share = 0.0


def _uses_its_limit(result: Any) -> bool:
    return bool(torch.as_tensor(result.value >= _CLOSE_ENOUGH * result.limit).any())
