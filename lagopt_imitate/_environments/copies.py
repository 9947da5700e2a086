"""Gymnasium and PettingZoo environments, side by side as one batched environment."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .protocol import Actor, Step
from .spaces import ONLY_AGENT

_MOST_COPIES = 32


class _Alone:
    """A Gymnasium environment, as a parallel one with one agent."""

    possible_agents = (ONLY_AGENT,)

    def __init__(self, environment: Any) -> None:
        self._environment = environment

    def observation_space(self, _: str) -> Any:
        return self._environment.observation_space

    def action_space(self, _: str) -> Any:
        return self._environment.action_space

    def reset(self, seed: int) -> list[dict[str, Any]]:
        return [{ONLY_AGENT: part} for part in self._environment.reset(seed=seed)]

    def step(self, actions: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{ONLY_AGENT: part} for part in self._environment.step(actions[ONLY_AGENT])]

    def close(self) -> None:
        self._environment.close()


class Copies:
    """`make` gives further copies of `first`. Without it, episodes are played one at a time."""

    def __init__(self, first: Any, make: Callable[[], Any] | None) -> None:
        from gymnasium import Env

        self._is_alone, self._make = isinstance(first, Env), make
        self._made = [first]
        self._copies = [self._parallel(first)]
        # PettingZoo lets an agent's id be anything hashable.
        self._ids = {str(agent): agent for agent in self._copies[0].possible_agents}
        self.observation_spaces = {
            name: self._copies[0].observation_space(a) for name, a in self._ids.items()
        }
        self.action_spaces = {name: self._copies[0].action_space(a) for name, a in self._ids.items()}
        self._seen: list[dict[str, Any]] = []
        self._acting: list[list[str]] = []

    def reset(self, episodes: int, /) -> dict[str, Tensor]:
        while self._make and len(self._copies) < min(episodes, _MOST_COPIES):
            made = self._make()
            if any(made.unwrapped is each.unwrapped for each in self._made):
                raise ValueError("The function gave the same environment twice. Make a new one on each call.")
            self._made.append(made)
            self._copies.append(self._parallel(made))
        self._seen, self._acting = [], []
        for copy in self._copies[:episodes]:
            observations = copy.reset(seed=int(torch.randint(2**31, ())))[0]
            if absent := [name for name, agent in self._ids.items() if agent not in observations]:
                raise ValueError(f"Every possible agent must be there at the start, and {absent} is not.")
            self._seen.append({name: observations[agent] for name, agent in self._ids.items()})
            self._acting.append(list(self._ids))
        return self._stacked()

    def step(self, actions: Mapping[str, Tensor], /) -> Step:
        rows, columns = len(self._seen), {name: column for column, name in enumerate(self._ids)}
        rewards = np.zeros((rows, len(columns)), np.float32)
        terminated, truncated = np.zeros_like(rewards, bool), np.zeros_like(rewards, bool)
        costs: dict[str, np.ndarray[Any, Any]] = {}
        # Copies, since an environment may change the action that it is given.
        arrays = {name: actions[name].numpy().astype(self.action_spaces[name].dtype) for name in columns}
        for row, acting in enumerate(self._acting):
            if not acting:
                continue
            seen, paid, over, cut, infos = self._copies[row].step(
                {self._ids[name]: arrays[name][row] for name in acting}
            )
            for name in acting:
                agent, at = self._ids[name], (row, columns[name])
                self._seen[row][name] = seen.get(agent, self._seen[row][name])
                rewards[at], terminated[at], truncated[at] = paid[agent], over[agent], cut[agent]
            self._acting[row] = [
                name for name in acting if not (over[self._ids[name]] or cut[self._ids[name]])
            ]
            for key, amount in _summed(infos, self._ids.values()).items():
                costs.setdefault(key, np.full(rows, np.nan, np.float32))[row] = amount
        return Step(
            self._stacked(),
            torch.from_numpy(rewards),
            torch.from_numpy(terminated),
            torch.from_numpy(truncated),
            {key: torch.from_numpy(amounts) for key, amounts in costs.items()},
        )

    def batched(self, actor: Callable[[Any], Any], agents: tuple[str, ...]) -> Actor:
        """`actor` is given what the environment gave, and answers as the environment expects."""

        def act(_: Mapping[str, Tensor]) -> dict[str, Tensor]:
            chosen: dict[str, dict[int, Any]] = {name: {} for name in agents}
            for row, acting in enumerate(self._acting):
                if not (asked := [name for name in agents if name in acting]):
                    continue
                seen = {self._ids[name]: self._seen[row][name] for name in acting}
                answer = {ONLY_AGENT: actor(seen[ONLY_AGENT])} if self._is_alone else actor(seen)
                for name in asked:
                    if not isinstance(answer, Mapping) or self._ids[name] not in answer:
                        raise ValueError(f"The actor must return a dict with an action for {name!r}.")
                    chosen[name][row] = answer[self._ids[name]]
            # A row that is done needs some action of the right shape, which is never taken.
            return {
                name: _tensor(
                    [by_row.get(row, next(iter(by_row.values()))) for row in range(len(self._seen))]
                )
                for name, by_row in chosen.items()
                if by_row
            }

        return act

    def close(self) -> None:
        """Those that were made here. An environment that the user gave stays open."""
        for copy in self._copies if self._make else ():
            copy.close()

    def _stacked(self) -> dict[str, Tensor]:
        return {name: _tensor([seen[name] for seen in self._seen]) for name in self._ids}

    def _parallel(self, environment: Any) -> Any:
        from pettingzoo import ParallelEnv

        if self._is_alone:
            return _Alone(environment)
        if not isinstance(environment, ParallelEnv):
            raise ValueError(
                "The environment must be a gymnasium.Env, a pettingzoo.ParallelEnv (from parallel_env(), not "
                "env()), a BatchedEnvironment or a function that makes one, "
                f"not a {type(environment).__name__}."
            )
        return environment


def _tensor(values: list[Any]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(value, dtype=np.float64) for value in values]))


def _summed(infos: Mapping[Any, Mapping[str, Any]], agents: Any) -> dict[str, float]:
    """Each number in the agents' infos, summed over those that give it."""
    totals: dict[str, float] = {}
    for agent in agents:
        for key, value in infos.get(agent, {}).items():
            if isinstance(value, Real | np.bool_):
                totals[key] = totals.get(key, 0.0) + float(value)
    return totals
