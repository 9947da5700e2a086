"""Letting experts and policies play, to record them or to score them."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import torch

from lagopt import RandomStream

from ._demonstrations import Demonstrations, from_episodes
from ._environments import Actor, Episodes, Stage
from ._policy import Policy, actor_of, on_cpu, require_fit

Player = Policy | Callable[[Any], Any] | None
Players = Player | Mapping[Any, Player]


def record(environment: Any, players: Players, episodes: int, *, seed: int = 0) -> Demonstrations:
    """Demonstrations of some episodes. The arguments are those of `evaluate`."""
    with Stage(environment) as stage:
        return from_episodes(_played(stage, players, episodes, seed), stage.spaces)


def evaluate(environment: Any, players: Players, episodes: int, *, seed: int = 0) -> pd.DataFrame:
    """Play some episodes, and give a row for each.

    Args:
        environment: A Gymnasium, PettingZoo parallel or batched environment, or a function that makes one.
        players: A `Policy`; a function from what the environment gives to what it takes; None for random
            play; or a dict with one of those for each agent.
        episodes: How many.
        seed: Fixes the environment's seeds, and all that torch draws.

    Returns:
        The columns `length`, `terminated`, `return` (the mean over agents), `return:AGENT`, and
        `cost:NAME` for each cost that is given at every step.
    """
    with Stage(environment) as stage:
        played = _played(stage, players, episodes, seed)
    returns, running = played.rewards.double().sum(1), played.running
    columns = {"length": running.sum(1), "terminated": played.terminated.all(1), "return": returns.mean(1)}
    columns |= {f"return:{agent}": each for agent, each in zip(stage.agents, returns.T, strict=True)}
    for name, amounts in played.costs.items():
        if amounts[running].isfinite().all():
            columns[f"cost:{name}"] = played.cost(name).double().sum(1)
    return pd.DataFrame({name: values.numpy() for name, values in columns.items()})


def actors_for(stage: Stage, players: Players, agents: tuple[str, ...]) -> list[Actor]:
    if not isinstance(players, Mapping):
        return [_actor(stage, players, agents)] if agents else []
    named = {str(agent): player for agent, player in players.items()}
    if named.keys() != set(stage.agents):
        raise ValueError(f"There are players for {list(named)}, but the agents are {list(stage.agents)}.")
    # One call for all of a player's agents, which it may well choose for together.
    distinct = {id(named[agent]): named[agent] for agent in agents}.values()
    return [_actor(stage, each, tuple(a for a in agents if named[a] is each)) for each in distinct]


def require_count(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (hasattr(count, "__index__") and count >= 1):
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")


def _actor(stage: Stage, player: Player, agents: tuple[str, ...]) -> Actor:
    if player is None:
        return lambda seen: {agent: stage.spaces.actions[agent].random(len(seen[agent])) for agent in agents}
    if isinstance(player, Policy):
        require_fit(player, stage.spaces, agents)
        return actor_of(on_cpu(player), agents)
    if not callable(player):
        raise ValueError(f"A player must be a Policy, a function or None, not a {type(player).__name__}.")
    return stage.batched(player, agents)


def _played(stage: Stage, players: Players, episodes: int, seed: int) -> Episodes:
    require_count(episodes=episodes)
    with RandomStream(seed, torch.device("cpu")), torch.autocast("cpu", enabled=False):
        return stage.play(actors_for(stage, players, stage.agents), episodes)
