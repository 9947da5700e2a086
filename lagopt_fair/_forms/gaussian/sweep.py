"""Training at many limits, each run starting from the weights of another."""

import copy
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import lagopt
from lagopt import Problem, Sense, with_limit

from ..._progress import bar
from ..._terms.encoded import Encoded
from ..._terms.leakage import Leakage
from .certification import gaps_in, planned
from .problem import Setup, learns_the_label, restated
from .rounds import Round
from .steering import leakages_to_steer
from .training import Trainer, steered_rounds

_FITS_OF_TRAINING, _LEAST_SHARE = 2.5, 0.1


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
    is_steered = leakages_to_steer(setup, _at(problem, {name: limits[-1] for name, limits in swept.items()}))
    if is_steered and not overfits and not tightest:
        return _in_steered_rounds(setup, problem, swept, settings)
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
        confidence=spec.solver_confidence,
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


def _in_steered_rounds(
    setup: Setup,
    problem: Problem[Encoded],
    swept: Mapping[str, Sequence[float]],
    settings: Sequence[Mapping[str, float]],
) -> list[Trainer]:
    """Each setting gets a short round from its looser neighbour, aimed by that one's forecast."""
    places = list(itertools.product(*(range(len(limits)) for limits in swept.values())))
    share = min(max(_FITS_OF_TRAINING / len(places), _LEAST_SHARE), 0.5)
    rounds: dict[tuple[int, ...], tuple[Problem[Encoded], Round]] = {}
    trainers = {}
    for place in bar(places, "sweeping", "setting", setup.spec.config.progress):
        setting = {name: limits[index] for (name, limits), index in zip(swept.items(), place, strict=True)}
        if any(place):
            neighbour, before = rounds[_looser_neighbour(place)]
            here = _at(_copied(neighbour), setting)
            last = replace(before.next(setup, here, share), earlier=[])
        else:
            here = _at(problem, setting)
            last = steered_rounds(setup, here)
        rounds[place] = _copied(here), last
        trainers[tuple(setting.values())] = Trainer.after(setup, here, last, spared=())
    return [trainers[tuple(setting.values())] for setting in settings]


def _looser_neighbour(place: tuple[int, ...]) -> tuple[int, ...]:
    """One step back along the last limit that is not at its loosest."""
    axis = max(axis for axis, index in enumerate(place) if index)
    return (*place[:axis], place[axis] - 1, *place[axis + 1 :])


def _at(problem: Problem[Encoded], setting: Mapping[str, float]) -> Problem[Encoded]:
    return restated(problem, [with_limit(problem.constraints[name], setting[name]) for name in setting])


def _copied(problem: Problem[Encoded]) -> Problem[Encoded]:
    return copy.deepcopy(problem, {id(each): each for each in (problem.data, problem.validation)})


def _loosest_first(limits: Iterable[float], sense: Sense) -> list[float]:
    """What z has lost is hard to win back."""
    return sorted(limits, reverse=sense is not Sense.AT_LEAST)
