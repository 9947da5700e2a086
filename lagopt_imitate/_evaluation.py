"""Rolling out experts and policies, to record them or to evaluate them."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import torch

from lagopt import RandomStream

from ._demonstrations import Demonstrations, from_episodes
from ._environments import Actor, EnvironmentRunner, Episodes
from ._policy import Policy, actor_of, on_cpu, require_same_spaces

Player = Policy | Callable[[Any], Any] | None
Players = Player | Mapping[Any, Player]


def record(environment: Any, players: Players, episodes: int, *, seed: int = 0) -> Demonstrations:
    """Demonstrations of some episodes. The arguments are those of `evaluate`."""
    with EnvironmentRunner(environment) as runner:
        return from_episodes(_play(runner, players, episodes, seed), runner.spaces)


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
    with EnvironmentRunner(environment) as runner:
        played = _play(runner, players, episodes, seed)
    returns, running = played.rewards.double().sum(1), played.running
    columns = {"length": running.sum(1), "terminated": played.terminated.all(1), "return": returns.mean(1)}
    columns |= {f"return:{agent}": each for agent, each in zip(runner.agents, returns.T, strict=True)}
    for name, amounts in played.costs.items():
        if amounts[running].isfinite().all():
            columns[f"cost:{name}"] = played.cost(name).double().sum(1)
    return pd.DataFrame({name: values.numpy() for name, values in columns.items()})


def actors_for(runner: EnvironmentRunner, players: Players, agents: tuple[str, ...]) -> list[Actor]:
    if not isinstance(players, Mapping):
        return [_actor(runner, players, agents)] if agents else []
    named = {str(agent): player for agent, player in players.items()}
    if named.keys() != set(runner.agents):
        raise ValueError(f"There are players for {list(named)}, but the agents are {list(runner.agents)}.")
    # A player is called once for all its agents, since it may choose their actions jointly.
    distinct = {id(named[agent]): named[agent] for agent in agents}.values()
    return [_actor(runner, each, tuple(a for a in agents if named[a] is each)) for each in distinct]


def require_count(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (hasattr(count, "__index__") and count >= 1):
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")


def _actor(runner: EnvironmentRunner, player: Player, agents: tuple[str, ...]) -> Actor:
    if player is None:
        return lambda observations: {
            agent: runner.spaces.actions[agent].random(len(observations[agent])) for agent in agents
        }
    if isinstance(player, Policy):
        require_same_spaces(player, runner.spaces, agents)
        return actor_of(on_cpu(player), agents)
    if not callable(player):
        raise ValueError(f"A player must be a Policy, a function or None, not a {type(player).__name__}.")
    return runner.batched(player, agents)


def _play(runner: EnvironmentRunner, players: Players, episodes: int, seed: int) -> Episodes:
    require_count(episodes=episodes)
    with RandomStream(seed, torch.device("cpu")), torch.autocast("cpu", enabled=False):
        return runner.play(actors_for(runner, players, runner.agents), episodes)
