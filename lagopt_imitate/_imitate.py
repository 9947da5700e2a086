"""From an environment and demonstrations to a policy: clone, train, and return the better of the two."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from typing import Any

import pandas as pd

import lagopt
from lagopt import Multiplier, Processes, Solution, Status
from lagopt.threads import one_thread

from ._cloning import cloned
from ._comparison import Comparison, compare
from ._demonstrations import Demonstrations
from ._environments import EnvironmentRunner
from ._evaluation import Players, require_count
from ._expert_data import ExpertData
from ._format_1 import SavedRun, format_1_run
from ._gail.limits import EpisodeLimit
from ._gail.objective import Method, game_of
from ._networks import for_training
from ._policy import Policy, require_same_spaces
from ._training import LEAST_AUDIT_EPISODES, LEAST_EPISODES, MINIBATCHES, Training

_COMPARED_ROUNDS = 12  # How much each policy plays for the comparison.


@dataclass(frozen=True)
class Imitation:
    """What `imitate` returns.

    Attributes:
        policy: The one to use: `trained`, unless the converged clone is better and keeps the limits as well.
        start: The policy that training began from.
        solution: The core's. `feasible` and the verdicts are of `policy`. The objective, the multipliers
            and the history are of the training.
        trained: The policy that training ended with. Where it is not `policy`, no verdict is about it.
        comparison: The evidence for the choice. None if Ctrl-C cut it short, or the run is from a finished
            checkpoint of format 1.
    """

    policy: Policy
    start: Policy
    solution: Solution
    trained: Policy
    comparison: Comparison | None


@one_thread()
def imitate(
    environment: Any,
    demonstrations: Demonstrations | str | PathLike[str],
    *,
    method: Method = "centralised",
    limits: Mapping[str, float] | Sequence[EpisodeLimit] = (),
    side: Sequence[str] | None = None,
    experts: Players = None,
    start: Policy | None = None,
    rounds: int = 250,
    episodes: int | None = None,
    audit_episodes: int | None = None,
    seed: int = 0,
    multipliers: Mapping[str, float | Multiplier] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    callbacks: Sequence[Callable[[Mapping[str, float]], object]] = (),
    max_seconds: float | None = None,
    progress: bool | None = None,
) -> Imitation:
    """Learn to play like the demonstrations, within some limits. One that is not met gives a warning.

    If fresh episodes show that cloning did better than the training, the clone is returned.

    Args:
        environment: A Gymnasium, PettingZoo parallel or batched environment. A function that makes one lets
            up to 32 copies play side by side, which is faster.
        demonstrations: They, or the path of their file.
        method: "centralised", "decentralised", "independent" or "zero-sum". With one agent, the first three
            are all plain GAIL.
        limits: Such as `{"return": -12, "cost:collisions": 0.5}`, or a list of `Return` and `Cost`.
        side: For "zero-sum", the agents of one side. Two agents need none.
        experts: For "independent" and "zero-sum", who plays beside the learner: players as for `evaluate`.
            By default the start does.
        start: The policy to begin from, which is left as it is. By default, the converged clone.
        rounds: Of play and then learning, before any repair of a missed limit.
        episodes: In a round. By default, about 4,000 steps' worth.
        audit_episodes: For each verdict on a limit. By default 20,000 if batched, else 500.
        seed: Fixes all that torch draws, and the environment's seeds.
        multipliers: As for `Problem.solve`, as are the arguments after it.
    """
    require_count(rounds=rounds, episodes=episodes, audit_episodes=audit_episodes)
    if (episodes or LEAST_EPISODES) < LEAST_EPISODES or (
        audit_episodes or LEAST_AUDIT_EPISODES
    ) < LEAST_AUDIT_EPISODES:
        raise ValueError(
            f"episodes must be at least {LEAST_EPISODES}, and audit_episodes at least {LEAST_AUDIT_EPISODES}."
        )
    constraints = _constraints(limits)
    with for_training(), EnvironmentRunner(environment) as runner, Processes.alone():
        expert_data, game = ExpertData(demonstrations, runner.spaces), game_of(method, runner.spaces, side)
        if experts is not None and game.groups == [runner.agents]:
            raise ValueError('experts= goes with method="independent" or "zero-sum", for several agents.')
        if start is not None:
            _require_fit(start, runner)
        saved = format_1_run(checkpoint, runner.spaces, expert_data, constraints, rounds, seed)
        clone = cloned(expert_data, runner.spaces, seed)
        start = clone if start is None else start
        partners = start if experts is None else experts
        training = Training(
            runner, expert_data, game, constraints, start, partners, episodes, audit_episodes, seed
        )
        options = {
            "multipliers": multipliers,
            "checkpoint": checkpoint,
            "callbacks": callbacks,
            "max_seconds": max_seconds,
            "progress": progress,
        }
        result = (
            _resumed(saved, training, clone, options)
            if saved
            else _better_of(training, clone, rounds, options)
        )
    _warn_of(result.solution)
    return result


def _resumed(saved: SavedRun, training: Training, clone: Policy, options: Mapping[str, Any]) -> Imitation:
    if not saved.rounds_left:
        judged = training.judge(saved.policy, float(saved.history["objective"].iloc[-1]), saved.multipliers)
        solution = replace(judged, status=Status.OUT_OF_STEPS, steps=saved.steps, history=saved.history)
        return Imitation(saved.policy, training.start, solution, saved.policy, None)
    multipliers = {
        name: Multiplier.of((options["multipliers"] or {}).get(name)).starting_at(value)
        for name, value in saved.multipliers.items()
    }
    options = {**options, "multipliers": multipliers, "checkpoint": saved.continued}
    result = _better_of(replace(training, start=saved.policy), clone, saved.rounds_left, options)
    later = result.solution.history
    history = pd.concat([saved.history, later.set_axis(later.index + saved.steps)])
    solution = replace(result.solution, steps=saved.steps + result.solution.steps, history=history)
    return replace(result, start=training.start, solution=solution)


def _better_of(training: Training, clone: Policy, rounds: int, options: Mapping[str, Any]) -> Imitation:
    trained, solution = training.train(rounds, options)
    result = Imitation(trained, training.start, solution, trained, None)
    played = [training.plan.episodes] * min(1 + solution.steps // MINIBATCHES, _COMPARED_ROUNDS)
    try:
        comparison = compare(training.runner, training.expert_data, trained, clone, played)
        result = replace(result, comparison=comparison)
        if solution.feasible and not comparison.favours_clone:
            return result
        multipliers = {name: float(each.multiplier) for name, each in solution.constraints.items()}
        judged = training.judge(clone, solution.objective, multipliers)
    except KeyboardInterrupt:
        return replace(result, solution=replace(solution, status=Status.INTERRUPTED))
    if not _keeps_limits_as_well(judged, solution):
        return result
    only_clone_is_feasible = judged.feasible and solution.status in (Status.NOT_MET, Status.INFEASIBLE)
    judged = replace(
        judged,
        status=Status.OUT_OF_STEPS if only_clone_is_feasible else solution.status,
        detail="The clone is returned, as training did not improve on it.",
        steps=solution.steps,
        history=solution.history,
    )
    return replace(result, policy=clone, solution=judged)


def _keeps_limits_as_well(clone: Solution, trained: Solution) -> bool:
    """Whether the clone meets each limit, or misses it by no more than the trained policy does."""
    for name, of_clone in clone.constraints.items():
        of_trained = trained.constraints[name]
        clone_miss, trained_miss = (abs(float(each.value - each.limit)) for each in (of_clone, of_trained))
        if not of_clone.met and (of_trained.met or clone_miss > trained_miss):
            return False
    return True


def _require_fit(start: Policy, runner: EnvironmentRunner) -> None:
    require_same_spaces(start, runner.spaces, runner.agents)
    if start.agents != runner.agents:
        raise ValueError(f"The start's agents are {start.agents}, and must be {runner.agents}, in order.")


def _warn_of(solution: Solution) -> None:
    if solution.status is Status.NOT_FINITE:
        warnings.warn(solution.message, stacklevel=4)
    for name, result in solution.constraints.items():
        if not result.met:
            warnings.warn(
                f"The limit {name} {result.sense.value} {result.limit:g} is not met: the policy is shown to "
                f"reach only {result.value:.4g}. Loosen it, or raise rounds or audit_episodes.",
                stacklevel=4,
            )


def _constraints(limits: Mapping[str, float] | Sequence[EpisodeLimit]) -> list[EpisodeLimit]:
    if not isinstance(limits, Mapping):
        if not isinstance(limits, list | tuple) or not all(isinstance(each, EpisodeLimit) for each in limits):
            raise ValueError('limits must be a dict such as {"return": -12}, or a list of Return and Cost.')
        return list(limits)
    constraints: list[EpisodeLimit] = []
    for key, limit in limits.items():
        kind, _, of = key.partition(":")
        if kind.strip().casefold() not in ("return", "cost"):
            raise ValueError(f"'{key}' is no limit on episodes. Use return, return:AGENT, cost or cost:KEY.")
        if not isinstance(limit, Real):
            raise ValueError(f"'{key}' needs a number, not {limit!r}.")
        constraints.append(lagopt.component(kind)(float(limit), of or None))
    return constraints
