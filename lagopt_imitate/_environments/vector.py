"""Gymnasium and PettingZoo environments, side by side as one batched environment."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lagopt import RandomStream

from .conversion import converted
from .native import array_of, from_leaves, is_one_number, leaves_of, numpy_actions
from .protocol import Step
from .single import SingleEnvironment
from .spaces import DiscreteSpace, Space, leaf_spaces

_MAX_COPIES = 32
_TRIAL_STEPS = 200
_CPU = torch.device("cpu")

Leaves = list[NDArray[np.float64]]


class VectorEnvironment:
    """`make` gives further copies of `first`. Without it, episodes are played one at a time."""

    def __init__(self, first: Any, make: Callable[[], Any] | None) -> None:
        self._make, self._copies = make, [SingleEnvironment(first)]
        self._max_copies = _MAX_COPIES if make else 1
        self.observation_spaces = self._copies[0].observation_spaces
        self.action_spaces = self._copies[0].action_spaces
        self._seen = {a: converted(space, a, "observation") for a, space in self.observation_spaces.items()}
        self._taken = {a: converted(space, a, "action") for a, space in self.action_spaces.items()}
        self._active: list[SingleEnvironment] = []
        # An environment that seeds torch must not affect the policy's samples, or the next episode's seed.
        self._random = RandomStream(0, _CPU)

    def reset(self, episodes: int, /) -> dict[str, Any]:
        own_seed, *seeds = torch.randint(2**31, (1 + _MAX_COPIES,)).tolist()
        with self._random:
            self._grow(episodes)
        self._active, self._random = self._copies[:episodes], RandomStream(own_seed, _CPU)
        with self._random:
            for each, seed in zip(self._active, seeds, strict=False):
                each.reset(seed)
        return self._observations()

    def step(self, actions: Mapping[str, Any], /) -> Step:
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

    def batched(
        self, actor: Callable[[Any], Any], agents: tuple[str, ...]
    ) -> Callable[[Any], dict[str, Any]]:
        """An agent that is done in every episode is left out of the answer."""

        def act(_: object) -> dict[str, Any]:
            answers = [self._ask(each, actor, agents) for each in self._active]
            # A row that is done needs some action of the right shape, which is never taken.
            some = {agent: action for answer in answers for agent, action in answer.items()}
            return {
                agent: _stacked([each.get(agent, some[agent]) for each in answers], self._taken[agent])
                for agent in some
            }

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
                observations = [leaf.tobytes() for agent in spaces for leaf in self._observed(first, agent)]
                outcome = first.step({agent: space.sample() for agent, space in spaces.items()})
                trace.append((observations, repr(outcome)))  # As text, NaN equals itself.
        return trace

    def _ask(
        self, each: SingleEnvironment, actor: Callable[[Any], Any], agents: tuple[str, ...]
    ) -> dict[str, Leaves]:
        asked, answer = [agent for agent in agents if agent in each.acting], {}
        for agent, action in (each.ask(actor, asked) if asked else {}).items():
            space = self._taken[agent]
            leaves = zip(_leaves(action, space, f"The actions of {agent!r}"), leaf_spaces(space), strict=True)
            answer[agent] = [
                array.reshape(leaf.shape) if is_one_number(array.shape, leaf.shape) else array
                for array, leaf in leaves
            ]
        return answer

    def _native_actions(self, agent: str, actions: Any) -> list[Any]:
        space, columns = self._taken[agent], []
        for chosen, leaf in zip(leaves_of(actions, space, "The actions"), leaf_spaces(space), strict=True):
            array = numpy_actions(chosen, leaf)
            is_scalar = isinstance(leaf, DiscreteSpace)  # Any other leaf is an array, even of shape ().
            columns.append([array[row] if is_scalar else array[row, ...] for row in range(len(array))])
        return [from_leaves(row, space) for row in zip(*columns, strict=True)]

    def _observed(self, each: SingleEnvironment, agent: str) -> Leaves:
        what = f"The environment's observations of {agent!r}"
        return _leaves(each.observations[agent], self._seen[agent], what)

    def _observations(self) -> dict[str, Any]:
        return {
            agent: _stacked([self._observed(each, agent) for each in self._active], space)
            for agent, space in self._seen.items()
        }


def _leaves(value: Any, space: Space, what: str) -> Leaves:
    return [array_of(leaf, what) for leaf in leaves_of(value, space, what)]


def _stacked(rows: list[Leaves], space: Space) -> Any:
    return from_leaves([torch.from_numpy(np.stack(leaf)) for leaf in zip(*rows, strict=True)], space)
