"""Our spaces from Gymnasium's, and to and from the JSON of a stored policy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .spaces import BoxSpace, DiscreteSpace, MultiDiscreteSpace, ProductSpace, Space, Spaces

_MAX_EXACT = 2**53  # the largest whole number up to which float64 holds them all


def spaces_of(observations: Mapping[str, Any], actions: Mapping[str, Any]) -> Spaces:
    return Spaces(
        {agent: _usual(converted(space, agent, "observation")) for agent, space in observations.items()},
        {agent: _usual(converted(actions[agent], agent, "action")) for agent in observations},
    )


def converted(space: Any, agent: str, role: str) -> Space:
    from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

    if isinstance(space, Dict) and len(space) and all(isinstance(key, str | int) for key in space.spaces):
        keys = tuple(sorted(space.spaces, key=str))
        return ProductSpace(tuple(converted(space[key], agent, role) for key in keys), keys)
    if isinstance(space, Tuple) and len(space):
        return ProductSpace(tuple(converted(part, agent, role) for part in space.spaces))
    if (
        isinstance(space, Discrete | MultiDiscrete)
        and np.abs(np.float64(space.start)).max() >= _MAX_EXACT / 2
    ):
        raise ValueError(f"The {role} space of {agent!r} has {space}. Let it start nearer to 0 than 2**52.")
    if isinstance(space, Discrete):
        return DiscreteSpace(int(space.n), int(space.start), str(space.dtype))
    if isinstance(space, MultiDiscrete):
        return MultiDiscreteSpace(space.shape, _flat(space.nvec), _flat(space.start), str(space.dtype))
    if isinstance(space, MultiBinary):
        zeros = np.zeros(space.shape, int)
        return MultiDiscreteSpace(zeros.shape, _flat(zeros + 2), _flat(zeros), str(space.dtype))
    if isinstance(space, Box) and role == "observation":
        return BoxSpace(tuple(space.shape), dtype=str(space.dtype))
    if isinstance(space, Box) and space.low.dtype.kind == "f":
        return BoxSpace(tuple(space.shape), _flat(space.low), _flat(space.high), str(space.dtype))
    raise ValueError(
        f"The {role} space of {agent!r} has {space}. Wrap the environment so that it is Discrete, "
        "MultiDiscrete, MultiBinary, a Box (of floats, for actions), or a Dict or Tuple of those."
    )


def described(space: Space) -> dict[str, Any]:
    """Its fields, less those that have their default."""
    if isinstance(space, ProductSpace):
        return {"parts": [described(part) for part in space.parts], "keys": space.keys}
    fields = dataclasses.asdict(space)
    if space.dtype == type(space).dtype:
        del fields["dtype"]
    return fields


def from_description(description: Mapping[str, Any]) -> Space:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in description.items()
    }
    if "parts" in fields:
        return ProductSpace(tuple(map(from_description, fields["parts"])), fields["keys"])
    if "counts" in fields:
        return MultiDiscreteSpace(**fields)
    return DiscreteSpace(**fields) if "count" in fields else BoxSpace(**fields)


def _usual(space: Space) -> Space:
    """A lone Box or Discrete is float32 or int64, unless it holds actions that need a narrower type."""
    if not isinstance(space, BoxSpace | DiscreteSpace):
        return space
    is_observed_box = isinstance(space, BoxSpace) and not space.low
    if is_observed_box or np.can_cast(type(space).dtype, space.dtype):
        return dataclasses.replace(space, dtype=type(space).dtype)
    return space


def _flat(array: Any) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())
