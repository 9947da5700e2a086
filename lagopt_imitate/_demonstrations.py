"""What the experts did, and the file that holds it."""

import zipfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lagopt.files import replacing

from ._environments import ONLY_AGENT, Episodes, Spaces
from ._environments.spaces import checked

FORMAT = 1
_BY_AGENT = ("observations", "actions", "acting")

ByAgent = Mapping[Any, ArrayLike] | ArrayLike


class Demonstrations:
    """The steps of some episodes, one episode after another.

    Args:
        observations: By agent, an array with a row for each step: what it saw before it acted. For a
            Gymnasium environment, just the array.
        actions: Likewise, what it did.
        lengths: The steps of each episode.
        terminated: For each episode, whether its task ended, as against being cut off by a time limit.
            One value stands for all. Imitation learns from this whether to seek an end or to avoid one.
        acting: For agents that may leave early, whether each step is one that they took.

    >>> Demonstrations(np.zeros((5, 4)), [0, 1, 1, 0, 1], lengths=[2, 3], terminated=[True, False])
    Demonstrations(2 episodes, 5 steps, of 'agent')
    """

    def __init__(
        self,
        observations: ByAgent,
        actions: ByAgent,
        lengths: ArrayLike,
        terminated: ArrayLike,
        acting: Mapping[Any, ArrayLike] | None = None,
    ) -> None:
        given = _numbers(lengths, "lengths")
        if given.ndim != 1 or not given.size or not ((given >= 1) & (given % 1 == 0)).all():
            raise ValueError("lengths must list a whole number of steps, 1 or more, for each episode.")
        self.lengths: NDArray[np.int64] = given.astype(np.int64)
        ended = _numbers(terminated, "terminated")
        self.terminated = _flags(
            ended if ended.ndim else ended.repeat(len(given)), "terminated", len(given), "episode"
        )
        self.observations = self._by_agent(observations, "observations")
        self.actions = self._by_agent(actions, "actions")
        stated = self._by_agent(acting or {}, "acting")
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

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        agents = ", ".join(map(repr, self.actions))
        return f"Demonstrations({len(self)} episodes, {self.lengths.sum()} steps, of {agents})"

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy .npz archive, under exactly this name."""
        arrays: dict[str, Any] = {"format": FORMAT, "lengths": self.lengths, "terminated": self.terminated}
        for part in _BY_AGENT:
            arrays |= {f"{part}/{agent}": values for agent, values in getattr(self, part).items()}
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
        parts: dict[str, dict[str, Any]] = {part: {} for part in _BY_AGENT}
        for key, values in arrays.items():
            part, _, agent = key.partition("/")
            if part in parts:
                parts[part][agent or ONLY_AGENT] = values
        if not ({"lengths", "terminated"} <= arrays.keys() and parts["observations"] and parts["actions"]):
            raise ValueError(
                f"{path} must hold observations, actions, lengths and terminated, and holds {list(arrays)}."
            )
        return cls(lengths=arrays["lengths"], terminated=arrays["terminated"], **parts)

    def _by_agent(self, given: ByAgent, part: str) -> dict[str, NDArray[Any]]:
        arrays = {}
        for agent, values in (given if isinstance(given, Mapping) else {ONLY_AGENT: given}).items():
            array = arrays[str(agent)] = np.atleast_1d(_numbers(values, f"The {part} of {agent!r}"))
            if len(array) != (steps := self.lengths.sum()):
                hint = " Leave out each episode's last." if len(array) == steps + len(self) else ""
                raise ValueError(
                    f"The {part} of {agent!r} have {len(array)} rows, but lengths adds up to {steps}.{hint}"
                )
        return arrays


def _numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    array = np.array(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be numbers, not {array.dtype}.")
    return array


def _flags(values: NDArray[Any], what: str, count: int, unit: str) -> NDArray[np.bool_]:
    if values.shape != (count,) or not np.isin(values, (0, 1)).all():
        raise ValueError(f"{what} must be True or False for each {unit}: {count} in all, not {values.shape}.")
    return values.astype(bool)


def from_episodes(episodes: Episodes, spaces: Spaces) -> Demonstrations:
    running = episodes.running
    last = episodes.acting[torch.arange(len(episodes)), running.sum(1) - 1]
    return Demonstrations(
        {agent: each[:, :-1][running].numpy() for agent, each in episodes.observations.items()},
        {
            agent: spaces.actions[agent].legal(each[running]).numpy()
            for agent, each in episodes.actions.items()
        },
        running.sum(1).numpy(),
        (episodes.terminated | ~last).all(1).numpy(),
        dict(zip(spaces.agents, episodes.acting[running].T.numpy(), strict=True)),
    )


class Shown:
    """Demonstrations that fit an environment, as tensors. The flags have a column for each agent."""

    def __init__(self, given: Demonstrations | str | PathLike[str], spaces: Spaces) -> None:
        if isinstance(given, str | PathLike):
            given = Demonstrations.load(given)
        if not isinstance(given, Demonstrations):
            raise ValueError(f"Give Demonstrations or the path of their file, not a {type(given).__name__}.")
        if given.actions.keys() != set(spaces.agents):
            raise ValueError(
                f"The demonstrations are of {list(given.actions)}, but the environment's agents are "
                f"{list(spaces.agents)}."
            )
        self.acting = torch.from_numpy(np.stack([given.acting[agent] for agent in spaces.agents], 1))
        self.lengths = torch.from_numpy(given.lengths)
        left_early = ~self.acting[self.lengths.cumsum(0) - 1]
        self.terminated = torch.from_numpy(given.terminated)[:, None] | left_early
        self.observations: dict[str, Tensor] = {}
        self.actions: dict[str, Tensor] = {}
        for agent, acting in zip(spaces.agents, self.acting.T, strict=True):
            if not acting.any():
                raise ValueError(f"{agent!r} acts at no step of the demonstrations.")
            for part in ("observations", "actions"):
                values = torch.from_numpy(getattr(given, part)[agent].astype(np.float64))
                values[~acting] = values[acting][0].clone()  # Whatever filled these rows, such as NaN.
                what = f"The demonstrated {part} of {agent!r}"
                getattr(self, part)[agent] = checked(values, getattr(spaces, part)[agent], what)
