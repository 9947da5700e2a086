"""Gymnasium and PettingZoo environments, side by side as one batched environment."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagopt import RandomStream

from .protocol import Actor, Step
from .single import SingleEnvironment

_MAX_COPIES = 32
_TRIAL_STEPS = 200
_CPU = torch.device("cpu")


class VectorEnvironment:
    """`make` gives further copies of `first`. Without it, episodes are played one at a time."""

    def __init__(self, first: Any, make: Callable[[], Any] | None) -> None:
        self._make, self._copies = make, [SingleEnvironment(first)]
        self._max_copies = _MAX_COPIES if make else 1
        self.observation_spaces = self._copies[0].observation_spaces
        self.action_spaces = self._copies[0].action_spaces
        self._active: list[SingleEnvironment] = []
        # An environment that seeds torch must not affect the policy's samples, or the next episode's seed.
        self._random = RandomStream(0, _CPU)

    def reset(self, episodes: int, /) -> dict[str, Tensor]:
        own_seed, *seeds = torch.randint(2**31, (1 + _MAX_COPIES,)).tolist()
        with self._random:
            self._grow(episodes)
        self._active, self._random = self._copies[:episodes], RandomStream(own_seed, _CPU)
        with self._random:
            for each, seed in zip(self._active, seeds, strict=False):
                each.reset(seed)
        return self._observations()

    def step(self, actions: Mapping[str, Tensor], /) -> Step:
        rows = len(self._active)
        native = {agent: self._native_actions(agent, chosen) for agent, chosen in actions.items()}
        results = np.zeros((3, rows, len(native)), np.float32)
        costs: dict[str, np.ndarray[Any, Any]] = {}
        with self._random:
            for row, each in enumerate(self._active):
                if each.acting:
                    outcome = each.step({agent: native[agent][row] for agent in each.acting})
                    results[:, row] = outcome[:3]
                    for key, amount in outcome.costs.items():
                        costs.setdefault(key, np.full(rows, np.nan, np.float32))[row] = amount
        rewards, terminated, truncated = torch.from_numpy(results)
        amounts = {key: torch.from_numpy(each) for key, each in costs.items()}
        return Step(self._observations(), rewards, terminated.bool(), truncated.bool(), amounts)

    def batched(self, actor: Callable[[Any], Any], agents: tuple[str, ...]) -> Actor:
        """An agent that is done in every episode is left out of the answer."""

        def act(_: Mapping[str, Tensor]) -> dict[str, Tensor]:
            asked = [[agent for agent in agents if agent in each.acting] for each in self._active]
            answers = [
                each.ask(actor, names) if names else {}
                for each, names in zip(self._active, asked, strict=True)
            ]
            # A row that is done needs some action of the right shape, which is never taken.
            some = {agent: action for answer in answers for agent, action in answer.items()}
            return {agent: _tensor([each.get(agent, some[agent]) for each in answers]) for agent in some}

        return act

    def close(self) -> None:
        """Close the copies that were made here. An environment that the user gave stays open."""
        for each in self._copies if self._make else ():
            each.environment.close()

    def _grow(self, wanted: int) -> None:
        if len(self._copies) == 1 < min(wanted, self._max_copies) and self._trial() != self._trial():
            self._max_copies = 1
            warnings.warn(
                "The environment does not repeat itself under reset(seed=...), so its copies might all play "
                "the same episodes. One copy plays them all, which is slower. Draw from the seed to mend it.",
                stacklevel=2,
            )
        while self._make and len(self._copies) < min(wanted, self._max_copies):
            made = self._make()
            if any(made.unwrapped is each.environment.unwrapped for each in self._copies):
                raise ValueError("The function gave the same environment twice. Make a new one on each call.")
            self._copies.append(SingleEnvironment(made))

    def _trial(self) -> list[object]:
        """A trace of the first copy under a fixed seed and fixed actions, to test that it repeats."""
        first, spaces = self._copies[0], copy.deepcopy(self.action_spaces)
        for space in spaces.values():
            space.seed(0)
        trace: list[object] = []
        with RandomStream(0, _CPU):
            first.reset(0)
            while first.acting and len(trace) < _TRIAL_STEPS:
                observations = [np.asarray(each).tobytes() for each in first.observations.values()]
                outcome = first.step({agent: space.sample() for agent, space in spaces.items()})
                trace.append((observations, repr(outcome)))  # As text, NaN equals itself.
        return trace

    def _native_actions(self, agent: str, actions: Tensor) -> list[Any]:
        space = self.action_spaces[agent]
        array = actions.numpy().astype(space.dtype)
        if not actions.is_floating_point():
            return list(array)
        # Bounds in float64 may lie just inside their float32 roundings.
        array = array.clip(space.low, space.high)
        return [array[row, ...] for row in range(len(array))]

    def _observations(self) -> dict[str, Tensor]:
        return {
            agent: _tensor([each.observations[agent] for each in self._active])
            for agent in self.action_spaces
        }


def _tensor(values: list[Any]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(value, dtype=np.float64) for value in values]))
