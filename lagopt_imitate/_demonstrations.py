"""What the experts did, and the file that holds it."""

import zipfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lagopt.files import replacing

from ._environments import ONLY_AGENT, Episodes, Spaces

FORMAT = 1
_BY_AGENT = ("observations", "actions", "acting", "terminated")
_JOIN = " Join the episodes end to end, as numpy.concatenate does."

ByAgent = Mapping[Any, ArrayLike] | ArrayLike


class Demonstrations:
    """The steps of some episodes, one episode after another.

    Args:
        observations: By agent, an array with a row for each step: what it saw before it acted. For a
            Gymnasium environment, just the array.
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
        observations: ByAgent,
        actions: ByAgent,
        lengths: ArrayLike,
        terminated: ByAgent,
        acting: ByAgent | None = None,
    ) -> None:
        given = _numbers(lengths, "lengths")
        if given.ndim != 1 or not given.size or not ((given >= 1) & (given % 1 == 0)).all():
            raise ValueError("lengths must list a whole number of steps, 1 or more, for each episode.")
        self.lengths: NDArray[np.int64] = given.astype(np.int64)
        self.observations = self._by_agent(observations, "observations")
        self.actions = self._by_agent(actions, "actions")
        stated = self._by_agent({} if acting is None else acting, "acting")
        if self.actions.keys() != self.observations.keys() or stated.keys() - self.actions.keys():
            raise ValueError(
                f"There are observations of {list(self.observations)}, but actions of {list(self.actions)}"
                + (f" and acting of {list(stated)}." if stated else ".")
            )
        steps = int(self.lengths.sum())
        self.acting = {
            agent: _flags(stated.get(agent, np.ones(steps)), f"acting of {agent!r}", steps, "step")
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
        arrays: dict[str, Any] = {"format": FORMAT, "lengths": self.lengths}
        parts = self.observations, self.actions, self.acting, self.terminated
        for part, by_agent in zip(_BY_AGENT, parts, strict=True):
            arrays |= {f"{part}/{agent}": values for agent, values in by_agent.items()}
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
        if (version := int(arrays.pop("format", FORMAT))) > FORMAT:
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
        parts["terminated"] = arrays.get("terminated", parts["terminated"])
        return cls(lengths=arrays["lengths"], **parts)

    def _endings(self, given: ByAgent) -> dict[str, NDArray[np.bool_]]:
        stated = given if isinstance(given, Mapping) else dict.fromkeys(self.actions, given)
        ended = {str(agent): _numbers(values, "terminated") for agent, values in stated.items()}
        if ended.keys() != self.actions.keys():
            raise ValueError(f"There is terminated of {list(ended)}, but actions of {list(self.actions)}.")
        return {
            agent: _flags(each if each.ndim else each.repeat(len(self)), "terminated", len(self), "episode")
            for agent, each in ended.items()
        }

    def _by_agent(self, given: ByAgent, part: str) -> dict[str, NDArray[Any]]:
        arrays = {}
        for agent, values in (given if isinstance(given, Mapping) else {ONLY_AGENT: given}).items():
            array = arrays[str(agent)] = np.atleast_1d(_numbers(values, f"The {part} of {agent!r}"))
            if len(array) != (steps := self.lengths.sum()):
                hints = {steps + len(self): " Leave out each episode's last.", len(self): _JOIN}
                hint = hints.get(len(array), "")
                raise ValueError(
                    f"The {part} of {agent!r} have {len(array)} rows, but lengths adds up to {steps}.{hint}"
                )
        return arrays


def _numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values).copy()
    except ValueError as error:
        raise ValueError(f"{what} have rows of different shapes.{_JOIN}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be numbers, not {array.dtype}.")
    return array


def _flags(values: NDArray[Any], what: str, count: int, unit: str) -> NDArray[np.bool_]:
    if values.shape != (count,) or not np.isin(values, (0, 1)).all():
        raise ValueError(f"{what} must be True or False for each {unit}: {count} in all, not {values.shape}.")
    return values.astype(bool)


def from_episodes(episodes: Episodes, spaces: Spaces) -> Demonstrations:
    running = episodes.running
    return Demonstrations(
        {agent: each[:, :-1][running].numpy() for agent, each in episodes.observations.items()},
        {
            agent: spaces.actions[agent].clip(each[running]).numpy()
            for agent, each in episodes.actions.items()
        },
        running.sum(1).numpy(),
        dict(zip(spaces.agents, episodes.terminated.T.numpy(), strict=True)),
        dict(zip(spaces.agents, episodes.acting[running].T.numpy(), strict=True)),
    )
