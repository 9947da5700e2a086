"""Training at many limits, each run starting from the weights of another."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import lagopt
from lagopt import Problem, Sense, with_limit

from ..._progress import bar
from ..._terms.encoded import Encoded
from ..._terms.leakage import Leakage
from .certification import gaps_in, planned
from .problem import Setup, learns_the_label, restated
from .rounds import start_round, starts_after, step_until_audit
from .steering import steered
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
    multipliers, restate = setup.multipliers, None
    if spec.config.solver is None and not overfits:
        # Each run inherits the training before it. A long first one keeps that from tilting the curve.
        loosest = [with_limit(problem.constraints[name], limits[0]) for name, limits in swept.items()]
        run = start_round(
            setup, restated(problem, loosest), setup.solver, multipliers, spec.seed + len(settings)
        )
        step_until_audit(run, setup.solver, spec.config.progress)
        multipliers, restate = starts_after(run, problem, multipliers), partial(_steered, setup)
    solved = lagopt.sweep(
        problem,
        setup.solver,
        restate=restate,
        limits=swept,
        multipliers=multipliers,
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


def _steered(setup: Setup, problem: Problem[Encoded]) -> Problem[Encoded]:
    return steered(setup, problem).problem


def _loosest_first(limits: Iterable[float], sense: Sense) -> list[float]:
    """What z has lost is hard to win back."""
    return sorted(limits, reverse=sense is not Sense.AT_LEAST)
