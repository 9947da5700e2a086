"""From an environment and demonstrations to a Problem, and its solution."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any

import torch

import lagopt
from lagopt import AdaptivePI, DescentAscent, Multiplier, Problem, Processes, RandomStream, Solution, Status
from lagopt.threads import one_thread

from ._cloning import cloned
from ._demonstrations import Demonstrations
from ._environments import EnvironmentRunner
from ._evaluation import Players, actors_for, require_count
from ._expert_data import ExpertData
from ._gail.dynamics import LinearDynamics
from ._gail.limits import EpisodeLimit
from ._gail.objective import Method, PolicyLoss, game_of
from ._gail.rollouts import Learner, RolloutLoader, RolloutPlan
from ._networks import for_training
from ._policy import Policy, on_cpu, require_same_spaces

_CLONING_STEPS = 3000
_LR = 4e-3
_WD = 0.03
_MINIBATCHES = 8
_STEPS_PER_ROUND = 4_000
_ROUNDS_PER_EVALUATION = 10
_REPAIRS = 3
_MAX_AUDITS = _REPAIRS + 3  # One after each round of training, and two more if the run is cut short.
_RISK = 0.05


@dataclass(frozen=True)
class Imitation:
    """What `imitate` returns.

    Attributes:
        policy: The learned policy.
        start: The clone that it began as.
        solution: The core's: `feasible`, each limit's verdict and multiplier, and the history.
    """

    policy: Policy
    start: Policy
    solution: Solution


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
        start: The policy to begin from, which is left as it is. By default, a brief clone.
        rounds: Of play and then learning, before any repair of a missed limit.
        episodes: In a round. By default, about 4,000 steps' worth.
        audit_episodes: For each verdict on a limit. By default 20,000 if batched, else 500.
        seed: Fixes all that torch draws, and the environment's seeds.
        multipliers: As for `Problem.solve`, as are the arguments after it.
    """
    require_count(rounds=rounds, episodes=episodes, audit_episodes=audit_episodes)
    constraints = _constraints(limits)
    with for_training(), EnvironmentRunner(environment) as runner, Processes.alone():
        expert_data = ExpertData(demonstrations, runner.spaces)
        game = game_of(method, runner.spaces, side)
        objective = PolicyLoss(game, expert_data)
        if experts is not None and game.groups == [runner.agents]:
            raise ValueError('experts= goes with method="independent" or "zero-sum", for several agents.')
        if start is None:
            start = cloned(expert_data, runner.spaces, seed, _CLONING_STEPS)
        require_same_spaces(start, runner.spaces, runner.agents)
        if start.agents != runner.agents:
            raise ValueError(f"The start's agents are {start.agents}, and must be {runner.agents}, in order.")
        plan = _plan(runner, _horizon(runner, expert_data, start), episodes, audit_episodes, len(constraints))
        partners = start if experts is None else experts
        with RandomStream(seed, torch.device("cpu")):
            dynamics = LinearDynamics(runner, on_cpu(start), 2 * plan.episodes)
        learner = Learner(
            copy.deepcopy(on_cpu(start)),
            runner,
            lambda others: actors_for(runner, partners, others),
            plan,
            dynamics,
        )
        # Limits are judged with the learner playing all agents, whoever its partners are in training.
        groups = dict.fromkeys(game.groups + [runner.agents] * bool(constraints), plan.episodes)
        validated = groups | ({runner.agents: 8 * plan.episodes} if constraints and runner.is_batched else {})
        problem = Problem(
            objective,
            constraints,
            model=learner,
            data=RolloutLoader(learner, groups, _MINIBATCHES),
            validation=RolloutLoader(learner, validated),
        )
        solution = problem.solve(
            _solver(rounds),
            seed=seed,
            multipliers=multipliers,
            checkpoint=checkpoint,
            callbacks=callbacks,
            max_seconds=max_seconds,
            progress=progress,
        )
    if solution.status is Status.NOT_FINITE:
        warnings.warn(solution.message, stacklevel=2)
    for name, result in solution.constraints.items():
        if not result.met:
            warnings.warn(
                f"The limit {name} {result.sense.value} {result.limit:g} is not met: the policy is shown to "
                f"reach only {result.value:.4g}. Loosen it, or raise rounds or audit_episodes.",
                stacklevel=2,
            )
    return Imitation(learner.policy, start, solution)


def _solver(rounds: int) -> DescentAscent:
    """A discriminator's score has no plateau to wait for, so all rounds are played."""
    steps = _MINIBATCHES
    return DescentAscent(
        lr=_LR,
        weight_decay=_WD,
        adversary_optimizer=lambda p: torch.optim.AdamW(p, 5e-3, (0.9, 0.99), weight_decay=0.1, fused=True),
        rule=AdaptivePI(integral=0.02),
        steps=rounds * steps,
        check_every=min(_ROUNDS_PER_EVALUATION, math.ceil(rounds / 5)) * steps,
        tolerance=None,
        repairs=_REPAIRS,
    )


def _horizon(runner: EnvironmentRunner, expert_data: ExpertData, start: Policy) -> float:
    """The mean length of an episode: the start's or the experts', whichever is longer."""
    with RandomStream(0, torch.device("cpu")):
        lengths = runner.play(actors_for(runner, start, runner.agents), _MINIBATCHES).running.sum(1)
    return max(float(each.double().mean()) for each in (lengths, expert_data.lengths))


def _plan(
    runner: EnvironmentRunner, horizon: float, episodes: int | None, audit_episodes: int | None, limits: int
) -> RolloutPlan:
    if (episodes or _MINIBATCHES) < _MINIBATCHES or (audit_episodes or 30) < 30:
        raise ValueError(f"episodes must be at least {_MINIBATCHES}, and audit_episodes at least 30.")
    return RolloutPlan(
        episodes=episodes or max(2 * _MINIBATCHES, round(_STEPS_PER_ROUND / horizon)),
        horizon=horizon,
        audit_episodes=audit_episodes or (20_000 if runner.is_batched else 500),
        audit_risk=_RISK / (_MAX_AUDITS * max(1, limits)),
    )


def _constraints(limits: Mapping[str, float] | Sequence[EpisodeLimit]) -> list[EpisodeLimit]:
    if not isinstance(limits, Mapping):
        if not isinstance(limits, list | tuple) or not all(isinstance(each, EpisodeLimit) for each in limits):
            raise ValueError('limits must be a dict such as {"return": -12}, or a list of Return and Cost.')
        return copy.deepcopy(list(limits))
    constraints: list[EpisodeLimit] = []
    for key, limit in limits.items():
        kind, _, of = key.partition(":")
        if kind.strip().casefold() not in ("return", "cost"):
            raise ValueError(f"'{key}' is no limit on episodes. Use return, return:AGENT, cost or cost:KEY.")
        if not isinstance(limit, Real):
            raise ValueError(f"'{key}' needs a number, not {limit!r}.")
        constraints.append(lagopt.component(kind)(float(limit), of or None))
    return constraints
