"""One Gymnasium or PettingZoo environment, behind one interface, with its answers checked."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .spaces import ONLY_AGENT


class StepResult(NamedTuple):
    """The first three have an entry for each agent. `costs` are the numbers in their infos, summed."""

    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    costs: dict[str, float]


class SingleEnvironment:
    """`observations` holds each agent's latest observation, and `acting` those that are not done."""

    def __init__(self, environment: Any) -> None:
        from gymnasium import Env
        from pettingzoo import ParallelEnv

        self._is_gymnasium, is_parallel = isinstance(environment, Env), isinstance(environment, ParallelEnv)
        if not (self._is_gymnasium or is_parallel):
            raise ValueError(
                "The environment must be a gymnasium.Env, a pettingzoo.ParallelEnv (from parallel_env(), not "
                "env()), a BatchedEnvironment or a function that makes one, "
                f"not a {type(environment).__name__}."
            )
        _refuse_running_statistics(environment)
        self.environment = environment
        if self._is_gymnasium:
            self._ids = {ONLY_AGENT: ONLY_AGENT}
            self.observation_spaces = {ONLY_AGENT: environment.observation_space}
            self.action_spaces = {ONLY_AGENT: environment.action_space}
        else:
            # PettingZoo lets an agent's id be anything hashable.
            self._ids = {str(agent): agent for agent in environment.possible_agents}
            self.observation_spaces = {
                name: environment.observation_space(a) for name, a in self._ids.items()
            }
            self.action_spaces = {name: environment.action_space(a) for name, a in self._ids.items()}
        self.observations: dict[str, Any] = {}
        self.acting: list[str] = []

    def reset(self, seed: int) -> None:
        observations = self.environment.reset(seed=seed)[0]
        observations = {ONLY_AGENT: observations} if self._is_gymnasium else observations
        if absent := [name for name, a in self._ids.items() if a not in observations or not self._is_live(a)]:
            raise ValueError(f"Every possible agent must be there at the start, and {absent} is not.")
        self.observations = {name: observations[agent] for name, agent in self._ids.items()}
        self.acting = list(self._ids)

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        if self._is_gymnasium:
            answer = [{ONLY_AGENT: part} for part in self.environment.step(actions[ONLY_AGENT])]
        else:
            answer = self.environment.step({self._ids[name]: actions[name] for name in self.acting})
        observations, rewards, terminated, truncated, infos = answer
        outcome = StepResult([], [], [], {})
        for name, agent in self._ids.items():
            acted = name in self.acting
            if acted and not (agent in rewards and agent in terminated and agent in truncated):
                raise ValueError(f"A step gave no reward, termination or truncation for {name!r}, who acted.")
            if not acted and rewards.get(agent, 0) != 0:
                raise ValueError(f"{name!r} was paid after it was done. Keep it in play until it is paid.")
            outcome.rewards.append(_number(rewards[agent]) if acted else 0.0)
            outcome.terminated.append(acted and bool(terminated[agent]))
            outcome.truncated.append(acted and bool(truncated[agent]))
            if acted:
                self.observations[name] = observations.get(agent, self.observations[name])
                if terminated[agent] or truncated[agent]:
                    self.acting.remove(name)
                elif not self._is_live(agent):
                    raise ValueError(f"{name!r} left env.agents, but is neither terminated nor truncated.")
            for key, value in infos.get(agent, {}).items():
                outcome.costs[key] = outcome.costs.get(key, 0.0) + _number(value)
        return outcome

    def ask(self, actor: Callable[[Any], Any], agents: list[str]) -> dict[str, Any]:
        """Call `actor` on the raw observations. They are copied, since it may change them."""
        observations = {self._ids[name]: copy.deepcopy(self.observations[name]) for name in self.acting}
        answer = {ONLY_AGENT: actor(observations[ONLY_AGENT])} if self._is_gymnasium else actor(observations)
        for name in agents:
            if not isinstance(answer, Mapping) or self._ids[name] not in answer:
                raise ValueError(f"The actor must return a dict with an action for {name!r}.")
        return {name: answer[self._ids[name]] for name in agents}

    def _is_live(self, agent: Any) -> bool:
        return self._is_gymnasium or agent in self.environment.agents


def _number(value: Any) -> float:
    """NaN for what is not one number, so that a sum of costs cannot silently leave it out."""
    if isinstance(value, int | float | np.number | np.bool_):
        return float(value)
    is_one = math.prod(getattr(value, "shape", (0,))) == 1 and isinstance(value.item(), int | float)
    return float(value.item()) if is_one else math.nan


def _refuse_running_statistics(environment: Any) -> None:
    while environment is not None:
        if vars(environment).get("_update_running_mean"):
            raise ValueError(
                f"{type(environment).__name__} changes as it plays, so no verdict would hold in a fresh "
                "environment. Leave it out, since policies scale their own inputs, or set its "
                "update_running_mean to False."
            )
        environment = vars(environment).get("env")
