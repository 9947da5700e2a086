"""What the experts did, and the file that holds it."""

import zipfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lagopt.files import replacing

from ._demonstration_arrays import by_key, by_path, from_paths, nested_arrays, numbers
from ._environments import ONLY_AGENT, Episodes, Spaces
from ._environments.native import unpacked

FORMAT = 2
_BY_AGENT = ("observations", "actions", "acting", "terminated")

ByAgent = Mapping[Any, ArrayLike] | ArrayLike
Steps = Mapping[Any, Any] | Sequence[Any] | ArrayLike


class Demonstrations:
    """The steps of some episodes, one episode after another.

    Args:
        observations: By agent, an array with a row for each step: what it saw before it acted. For a
            Gymnasium environment, just the array. For a Dict or Tuple space, a dict or tuple of such arrays,
            or a list of the steps' own values.
        actions: Likewise, what it did.
        lengths: The steps of each episode.
        terminated: For each episode, whether its task ended, as against being cut off by a time limit.
            One value stands for all episodes, and a dict tells the agents apart. Imitation learns from
            this whether to seek an end or to avoid one.
        acting: For agents that may leave early, whether each step is one that they took.

    >>> Demonstrations(np.zeros((5, 4)), [0, 1, 1, 0, 1], lengths=[2, 3], terminated=[True, False])
    Demonstrations(2 episodes, 5 steps, of 'agent')
    """

    def __init__(
        self,
        observations: Steps,
        actions: Steps,
        lengths: ArrayLike,
        terminated: ByAgent,
        acting: ByAgent | None = None,
    ) -> None:
        given = numbers(lengths, "lengths")
        if given.ndim != 1 or not given.size or not ((given >= 1) & (given % 1 == 0)).all():
            raise ValueError("lengths must list a whole number of steps, 1 or more, for each episode.")
        self.lengths: NDArray[np.int64] = given.astype(np.int64)
        self.observations = self._by_agent(observations, "observations")
        self.actions = self._by_agent(actions, "actions")
        stated = self._by_agent({} if acting is None else acting, "acting")
        named = {str(agent) for each in (terminated, acting) if isinstance(each, Mapping) for agent in each}
        if named == {ONLY_AGENT} or (not named and self.actions.keys() != self.observations.keys()):
            # The keys cannot be agents, so they are those of one agent's Dict spaces.
            self.observations, self.actions = _of_only_agent(self.observations), _of_only_agent(self.actions)
        if self.actions.keys() != self.observations.keys() or stated.keys() - self.actions.keys():
            raise ValueError(
                f"There are observations of {list(self.observations)}, but actions of {list(self.actions)}"
                + (f" and acting of {list(stated)}." if stated else ".")
            )
        steps = int(self.lengths.sum())
        self.acting = {
            agent: _flags(
                np.asarray(stated.get(agent, np.ones(steps))), f"acting of {agent!r}", steps, "step"
            )
            for agent in self.actions
        }
        if not np.any(list(self.acting.values()), 0).all():
            raise ValueError("There are steps at which no agent acts. Leave them out, and shorten lengths.")
        self.terminated = self._endings(terminated)

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        agents = ", ".join(map(repr, self.actions))
        return f"Demonstrations({len(self)} episodes, {self.lengths.sum()} steps, of {agents})"

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy .npz archive, under exactly this name."""
        parts = self.observations, self.actions, self.acting, self.terminated
        is_plain = all(isinstance(each, np.ndarray) for part in parts for each in part.values())
        arrays: dict[str, Any] = {"format": 1 if is_plain else FORMAT, "lengths": self.lengths}
        for part, by_agent in zip(_BY_AGENT, parts, strict=True):
            plain = {f"{part}/{agent}": values for agent, values in by_agent.items()}
            arrays |= plain if is_plain else by_path(by_agent, part)
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Demonstrations":
        """Read a file from `save`, or from `numpy.savez` with the same keys. No pickle is ever loaded."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise ValueError(f"{path} is not a whole .npz archive of plain arrays ({error}).") from error
        if (version := int(arrays.pop("format", 1))) > FORMAT:
            raise ValueError(
                f"{path} has format {version}, and this lagopt reads up to {FORMAT}. Upgrade lagopt."
            )
        parts: dict[str, Any] = {part: {} for part in _BY_AGENT}
        for key, values in arrays.items():
            part, _, agent = key.partition("/")
            if part in parts:
                parts[part][agent or ONLY_AGENT] = values
        if "lengths" not in arrays or not all(parts[part] for part in _BY_AGENT if part != "acting"):
            raise ValueError(
                f"{path} must hold observations, actions, lengths and terminated, and holds {list(arrays)}."
            )
        # In format 1 a slash is part of an agent's name, and each agent has both observations and actions.
        if version > 1 or parts["observations"].keys() != parts["actions"].keys():
            parts = {part: from_paths(named) for part, named in parts.items()}
        parts["terminated"] = arrays.get("terminated", parts["terminated"])
        return cls(lengths=arrays["lengths"], **parts)

    def _endings(self, given: ByAgent) -> dict[str, NDArray[np.bool_]]:
        stated = given if isinstance(given, Mapping) else dict.fromkeys(self.actions, given)
        ended = {str(agent): numbers(values, "terminated") for agent, values in stated.items()}
        if ended.keys() != self.actions.keys():
            raise ValueError(f"There is terminated of {list(ended)}, but actions of {list(self.actions)}.")
        return {
            agent: _flags(each if each.ndim else each.repeat(len(self)), "terminated", len(self), "episode")
            for agent, each in ended.items()
        }

    def _by_agent(self, given: Steps, part: str) -> dict[str, Any]:
        keyed = by_key(given, int(self.lengths.sum()), f"The {part}")
        return {
            str(agent): nested_arrays(values, self.lengths, f"The {part} of {agent!r}")
            for agent, values in (keyed if isinstance(keyed, Mapping) else {ONLY_AGENT: keyed}).items()
        }


def _of_only_agent(keyed: dict[str, Any]) -> dict[str, Any]:
    return keyed if keyed.keys() == {ONLY_AGENT} else {ONLY_AGENT: keyed}


def _flags(values: NDArray[Any], what: str, count: int, unit: str) -> NDArray[np.bool_]:
    if values.shape != (count,) or not np.isin(values, (0, 1)).all():
        raise ValueError(f"{what} must be True or False for each {unit}: {count} in all, not {values.shape}.")
    return values.astype(bool)


def from_episodes(episodes: Episodes, spaces: Spaces) -> Demonstrations:
    running = episodes.running
    return Demonstrations(
        {
            a: unpacked(episodes.observations[a][:, :-1][running], space)
            for a, space in spaces.observations.items()
        },
        {a: unpacked(space.clip(episodes.actions[a][running]), space) for a, space in spaces.actions.items()},
        running.sum(1).numpy(),
        dict(zip(spaces.agents, episodes.terminated.T.numpy(), strict=True)),
        dict(zip(spaces.agents, episodes.acting[running].T.numpy(), strict=True)),
    )
