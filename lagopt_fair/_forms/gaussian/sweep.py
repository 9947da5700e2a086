"""Training at many limits, each run starting from the weights of another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import lagopt
from lagopt import Sense, with_limit

from ..._progress import bar
from ..._terms.leakage import Leakage
from .certification import gaps_in, planned
from .problem import Setup, learns_the_label, restated
from .training import Trainer


def train_each(setup: Setup, settings: Sequence[Mapping[str, float]]) -> list[Trainer]:
    spec, problem = setup.spec, setup.problem
    swept = {
        name: _loosest_first({each[name] for each in settings}, problem.constraints[name].sense)
        for name in settings[0]
    }
    # If the sealed rows can support a gap's tightest limit, they can support all of them.
    tightest = [with_limit(gap, min(swept.get(gap.name, [gap.limit]))) for gap in gaps_in(problem)]
    warm = [each.with_warm_start() for each in problem.constraints.values() if isinstance(each, Leakage)]
    problem = planned(restated(problem, [*tightest, *warm]), spec)

    # A label is learned by heart if training piles up along the sweep.
    overfits = learns_the_label(spec)
    solver = setup.solver
    if spec.config.solver is None and not overfits:
        # Each run inherits the training before it. A long first one keeps that from tilting the curve.
        solver = replace(solver, steps=2 * solver.steps)
    solved = lagopt.sweep(
        problem,
        solver,
        limits=swept,
        multipliers=setup.multipliers,
        weights_from="first" if overfits else "neighbour",
        confidence=spec.config.solver_confidence,
        seed=spec.seed,
        device=spec.device,
        progress=spec.config.progress,
    )
    if len(solved.points) < len(settings):
        raise KeyboardInterrupt

    points = {tuple(point.setting.values()): point for point in solved.points}
    trainers = []
    for setting in bar(settings, "repairing", "setting", spec.config.progress):
        point = points[tuple(setting.values())]
        trainers.append(Trainer(setup, point.problem, point.solution, spared=[gap.name for gap in tightest]))
    return trainers


def _loosest_first(limits: Iterable[float], sense: Sense) -> list[float]:
    """What z has lost is hard to win back."""
    return sorted(limits, reverse=sense is not Sense.AT_LEAST)
