"""Training in rounds. One that is forecast to fail its audit is followed by a shorter one instead."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lagopt import DescentAscent, Multiplier, Problem, Processes, Run, Solution

from ..._progress import bar
from ..._terms.encoded import Encoded
from .problem import Setup
from .steering import leakages_to_steer, steered

_MOST_ROUNDS = 4


def solve_in_rounds(setup: Setup, problem: Problem[Encoded]) -> Solution:
    """The solution may be of a lower rate than the problem states."""
    config, solver, multipliers = setup.spec.config, setup.solver, setup.multipliers
    trained, histories = problem, []
    for index in range(_MOST_ROUNDS):
        checkpoint = None if config.checkpoint is None else Path(config.checkpoint, f"run-{index + 1}.pt")
        run = start_round(setup, trained, solver, multipliers, setup.spec.seed + index, checkpoint)
        # A run that resumes after its audit has passed its forecast already.
        if index + 1 == _MOST_ROUNDS or not leakages_to_steer(setup, problem) or run.steps >= solver.steps:
            break
        if not step_until_audit(run, solver, config.progress):
            break
        trained, would_miss = steered(setup, problem)
        if not would_miss:
            break
        histories.append(run.history)
        multipliers = starts_after(run, problem, setup.multipliers)
        solver = replace(setup.solver, lr=setup.solver.lr / 2, steps=setup.solver.steps // 3)
    solution = run.solve()
    return replace(solution, history=_joined([*histories, solution.history]))


def start_round(
    setup: Setup,
    problem: Problem[Encoded],
    solver: DescentAscent,
    multipliers: Mapping[str, float | Multiplier],
    seed: int,
    checkpoint: Path | None = None,
) -> Run:
    config = setup.spec.config
    return problem.start(
        solver,
        multipliers=multipliers,
        confidence=config.solver_confidence,
        seed=seed,
        device=setup.spec.device,
        progress=config.progress,
        checkpoint=checkpoint,
    )


def step_until_audit(run: Run, solver: DescentAscent, progress: bool | None) -> bool:
    """Take all but the last step of the first round. False if the run ends before."""
    steps = bar(range(run.steps, solver.steps - 1), "solving", "step", progress and Processes().writes)
    return all(run.step() for _ in steps)


def starts_after(
    run: Run, problem: Problem[Encoded], stated: Mapping[str, float | Multiplier]
) -> dict[str, float | Multiplier]:
    starts = dict(stated)
    for name in problem.constraints:
        setting, reached = Multiplier.of(stated.get(name)), run.latest.get(f"{name}_multiplier")
        if reached is not None and setting.is_learned:
            floor = -setting.cap if setting.floor is None else setting.floor
            starts[name] = replace(setting, start=min(max(reached, floor), setting.cap))
    return starts


def _joined(histories: Sequence[pd.DataFrame]) -> pd.DataFrame:
    whole = histories[0]
    for later in histories[1:]:
        whole = pd.concat([whole, later.iloc[1:].set_axis(later.index[1:] + whole.index[-1])])
    return whole
