"""Playing episodes to their end, in whatever kind of environment the user gave."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, Self

import torch
from torch import Tensor

from lagopt import RandomStream

from .conversion import spaces_of
from .episodes import Episodes
from .native import checked, packed, unpacked
from .protocol import Actor, BatchedEnvironment
from .vector import VectorEnvironment

_MAX_EPISODE_STEPS = 10_000


class EnvironmentRunner:
    """Rolls out episodes, and checks all that the environment and the actors return."""

    def __init__(self, environment: Any) -> None:
        if not (find_spec("gymnasium") and find_spec("pettingzoo")):
            raise ImportError('Imitation needs its extra. In a clone of lagopt: pip install ".[imitate]"')
        make = environment if callable(environment) and not _is_batched(environment) else None
        # Making an environment may draw from torch, or seed it. Seed 0 is left for the further copies.
        with RandomStream(1, torch.device("cpu")):
            first = make() if make else environment
        self.is_batched = _is_batched(first)
        self._vector = None if self.is_batched else VectorEnvironment(first, make)
        self._environment: BatchedEnvironment = self._vector or first
        self.spaces = spaces_of(self._environment.observation_spaces, self._environment.action_spaces)
        self.agents = self.spaces.agents

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._vector:
            self._vector.close()

    def batched(self, actor: Callable[[Any], Any], agents: tuple[str, ...]) -> Actor:
        """A user's function that acts for `agents`, with its answers checked."""
        act = self._vector.batched(actor, agents) if self._vector else actor

        def checked_act(observations: dict[str, Tensor]) -> dict[str, Tensor]:
            # Observations and actions are copied, since the actor may change or reuse its tensors.
            seen = self.spaces.observations
            answer = act({agent: unpacked(each, seen[agent]) for agent, each in observations.items()})
            actions = {}
            rows = len(observations[agents[0]])
            for agent in agents:
                space = self.spaces.actions[agent]
                if self._vector and agent not in answer:
                    actions[agent] = space.random(rows)  # It is done in every episode.
                elif isinstance(answer, Mapping) and agent in answer:
                    what = f"The actions of {agent!r}"
                    chosen = packed(answer[agent], space, what, any_scalar=True).cpu()
                    if len(chosen) != rows:
                        raise ValueError(f"{what} have shape {tuple(chosen.shape)}, for {rows} episodes.")
                    actions[agent] = checked(chosen, space, what)
                else:
                    raise ValueError(f"The actor must return a dict with actions for {agent!r}.")
            return actions

        return checked_act

    @torch.no_grad()
    def play(self, actors: list[Actor], episodes: int) -> Episodes:
        """Between them, the actors act for every agent."""
        parts: list[Episodes] = []
        while episodes > 0:
            parts.append(self._play_batch(actors, episodes))
            episodes -= len(parts[-1])
        return Episodes.joined(parts)

    def _play_batch(self, actors: list[Actor], wanted: int) -> Episodes:
        observations = [self._observed(self._environment.reset(wanted))]
        rows = len(observations[0][self.agents[0]])
        if not 0 < rows <= wanted:
            raise ValueError(f"reset({wanted}) must begin 1 to {wanted} episodes, and began {rows}.")
        acting = torch.ones(rows, len(self.agents), dtype=torch.bool)
        terminated = ~acting
        taken: list[dict[str, Tensor]] = []
        steps: list[tuple[Tensor, Tensor, dict[str, Tensor]]] = []
        while acting.any():
            if len(steps) == _MAX_EPISODE_STEPS:
                raise ValueError(
                    f"An episode did not end within {_MAX_EPISODE_STEPS:,} steps. Give it a time limit."
                )
            actions = {agent: chosen for actor in actors for agent, chosen in actor(observations[-1]).items()}
            step = self._environment.step(
                {
                    agent: unpacked(space.clip(actions[agent]), space)
                    for agent, space in self.spaces.actions.items()
                }
            )
            _check_columns(step.rewards, step.terminated, step.truncated, like=acting)
            if not step.rewards[acting].isfinite().all():
                raise ValueError("The environment gave a reward that is not one finite number.")
            observations.append(self._observed(step.observations, observations[-1], acting))
            taken.append(actions)
            costs = {name: amount.reshape(rows).float().clone() for name, amount in step.costs.items()}
            steps.append((acting, step.rewards.float().masked_fill(~acting, 0.0), costs))
            terminated = terminated | (acting & step.terminated.bool())
            acting = acting & ~(step.terminated.bool() | step.truncated.bool())
        were_acting, rewards, every_cost = zip(*steps, strict=True)
        unknown = torch.full((rows,), torch.nan, dtype=torch.float32)
        return Episodes(
            {agent: torch.stack([each[agent] for each in observations], 1) for agent in self.agents},
            {agent: torch.stack([each[agent] for each in taken], 1) for agent in self.agents},
            torch.stack(were_acting, 1),
            terminated,
            torch.stack(rewards, 1),
            {
                name: torch.stack([each.get(name, unknown) for each in every_cost], 1)
                for name in dict.fromkeys(name for each in every_cost for name in each)
            },
        )

    def _observed(
        self,
        given: Mapping[str, Any],
        before: dict[str, Tensor] | None = None,
        acting: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Checked copies, in which an agent that was done keeps its observation from `before`."""
        observations = {}
        for column, (agent, space) in enumerate(self.spaces.observations.items()):
            what = f"The environment's observations of {agent!r}"
            values = packed(given[agent], space, what)
            if before is not None and acting is not None and values.shape == before[agent].shape:
                done = ~acting[:, column]
                if done.any():
                    values[done] = before[agent][done].to(values.dtype)
            observations[agent] = checked(values, space, what)
        return observations


def _is_batched(environment: object) -> bool:
    from pettingzoo import AECEnv, ParallelEnv

    # PettingZoo's classes have the protocol's names too.
    return not isinstance(environment, type | ParallelEnv | AECEnv) and isinstance(
        environment, BatchedEnvironment
    )


def _check_columns(rewards: Tensor, *endings: Tensor, like: Tensor) -> None:
    """A flat tensor would broadcast over the agents where there are as many of them as episodes."""
    if rewards.shape != like.shape or any(each.shape not in (like.shape, (len(like), 1)) for each in endings):
        raise ValueError(
            f"A step's rewards, terminated and truncated must have shape {tuple(like.shape)}, episodes by "
            f"agents, and have {', '.join(str(tuple(each.shape)) for each in (rewards, *endings))}."
        )
