"""Observation and action spaces. They mirror Gymnasium's, so that a stored policy loads without it.

A value of any space is one tensor, of the space's `shape`. Its `features` are `width` numbers for a network.
`dtype` is NumPy's name for the type of a native value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

ONLY_AGENT = "agent"
_ROUNDING = 1e-4


@dataclass(frozen=True)
class DiscreteSpace:
    count: int
    start: int = 0
    dtype: str = field(default="int64", compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def width(self) -> int:
        return self.count

    def __str__(self) -> str:
        return f"one whole number from {self.start} to {self.start + self.count - 1}"

    def cast(self, values: Tensor) -> Tensor:
        return values.long()

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(self.start, self.start + self.count - 1)

    def contains(self, values: Tensor) -> Tensor:
        return values == self.clip(values.long())

    def features(self, values: Tensor) -> Tensor:
        return (values[..., None] - self.start == torch.arange(self.count, device=values.device)).float()

    def random(self, rows: int) -> Tensor:
        return self.start + torch.randint(self.count, (rows,))


@dataclass(frozen=True)
class MultiDiscreteSpace:
    """An array of choices, which MultiBinary is too. `counts` and `starts` are flat."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = field(default="int64", compare=False)

    @property
    def width(self) -> int:
        return sum(self.counts)

    def __str__(self) -> str:
        lasts = [start + count - 1 for start, count in zip(self.starts, self.counts, strict=True)]
        return f"whole numbers of shape {self.shape} from {list(self.starts)} to {lasts}"

    def cast(self, values: Tensor) -> Tensor:
        return values.long()

    def clip(self, values: Tensor) -> Tensor:
        counts, starts = self.ranges(values.device)
        return values.clamp(starts, starts + counts - 1)

    def contains(self, values: Tensor) -> Tensor:
        return values == self.clip(values.long())

    def features(self, values: Tensor) -> Tensor:
        counts, starts = self.ranges(values.device)
        chosen = _flattened(values.long() - starts, self.shape)
        places = chosen + counts.flatten().cumsum(0) - counts.flatten()
        return places.new_zeros((*places.shape[:-1], self.width), dtype=torch.float32).scatter(
            -1, places, 1.0
        )

    def random(self, rows: int) -> Tensor:
        counts, starts = self.ranges(torch.device("cpu"))
        return starts + (counts * torch.rand(rows, *self.shape, dtype=torch.float64)).long()

    def ranges(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The counts and the starts, in the space's shape."""
        counts, starts = torch.tensor([self.counts, self.starts], device=device)
        return counts.reshape(self.shape), starts.reshape(self.shape)


@dataclass(frozen=True)
class BoxSpace:
    """`low` and `high` are flat, and empty for observations, whose stated bounds are often wrong."""

    shape: tuple[int, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    dtype: str = field(default="float32", compare=False)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        bounds = f" from {list(self.low)} to {list(self.high)}" if self.low else ""
        kind = "finite numbers" if self._is_real else f"{self.dtype} values"
        return f"{kind} of shape {self.shape}{bounds}"

    def cast(self, values: Tensor) -> Tensor:
        return values.float()

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(*self._bounds(values)) if self.low else values

    def contains(self, values: Tensor) -> Tensor:
        if not self._is_real:
            return values == values.to(getattr(torch, self.dtype)).to(values.dtype)
        return (values.float() - self.clip(values.float())).abs() <= _ROUNDING

    def features(self, values: Tensor) -> Tensor:
        return _flattened(values, self.shape)

    def random(self, rows: int) -> Tensor:
        shares = torch.rand(rows, *self.shape, dtype=torch.float32)
        low, high = self._bounds(shares)
        uniform = low + (high - low) * shares
        return torch.where(uniform.isfinite(), uniform, torch.randn_like(uniform))

    @property
    def _is_real(self) -> bool:
        return self.dtype.startswith("float")

    def _bounds(self, like: Tensor) -> tuple[Tensor, Tensor]:
        low, high = torch.tensor([self.low, self.high], dtype=like.dtype, device=like.device)
        return low.reshape(self.shape), high.reshape(self.shape)


Leaf = DiscreteSpace | MultiDiscreteSpace | BoxSpace


@dataclass(frozen=True)
class ProductSpace:
    """A Dict, with its `keys` sorted, or a Tuple, with none.

    A value is its leaves' values, flat and end to end. It is float64, to keep large whole numbers exact.
    """

    parts: tuple["Space", ...]
    keys: tuple[str | int, ...] | None = None

    @property
    def names(self) -> Sequence[str | int]:
        return range(len(self.parts)) if self.keys is None else self.keys

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return tuple(leaf for part in self.parts for leaf in leaf_spaces(part))

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(math.prod(leaf.shape) for leaf in self.leaves),)

    @property
    def width(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    def __str__(self) -> str:
        parts = "; ".join(f"{name!r}: {part}" for name, part in zip(self.names, self.parts, strict=True))
        return f"a tuple ({parts})" if self.keys is None else f"a dict {{{parts}}}"

    def cast(self, values: Tensor) -> Tensor:
        return values.double()

    def clip(self, values: Tensor) -> Tensor:
        return join(
            [leaf.clip(part) for leaf, part in zip(self.leaves, split(values, self), strict=True)], self
        )

    def features(self, values: Tensor) -> Tensor:
        parts = zip(self.leaves, split(values, self), strict=True)
        return torch.cat([leaf.features(part) for leaf, part in parts], -1)

    def random(self, rows: int) -> Tensor:
        return join([leaf.random(rows) for leaf in self.leaves], self)


Space = Leaf | ProductSpace


class Spaces(NamedTuple):
    """Each by agent."""

    observations: dict[str, Space]
    actions: dict[str, Space]

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(self.observations)

    @property
    def kinds(self) -> list[tuple[str, ...]]:
        """The agents, grouped by their spaces."""
        alike: dict[tuple[Space, Space], list[str]] = {}
        for agent in self.agents:
            alike.setdefault((self.observations[agent], self.actions[agent]), []).append(agent)
        return [tuple(agents) for agents in alike.values()]


def leaf_spaces(space: Space) -> tuple[Leaf, ...]:
    return space.leaves if isinstance(space, ProductSpace) else (space,)


def split(values: Tensor, space: Space) -> list[Tensor]:
    """Each leaf's values, in that leaf's shape."""
    if not isinstance(space, ProductSpace):
        return [values]
    parts = zip(space.leaves, values.split([math.prod(leaf.shape) for leaf in space.leaves], -1), strict=True)
    return [part.reshape((*part.shape[:-1], *leaf.shape)) for leaf, part in parts]


def join(parts: Sequence[Tensor], space: Space) -> Tensor:
    """The inverse of `split`."""
    if not isinstance(space, ProductSpace):
        return parts[0]
    leaves = zip(space.leaves, parts, strict=True)
    return torch.cat([_flattened(part.double(), leaf.shape) for leaf, part in leaves], -1)


def _flattened(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return values.reshape(*values.shape[: values.dim() - len(shape)], math.prod(shape))
