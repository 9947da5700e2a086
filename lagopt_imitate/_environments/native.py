"""Between native values, which may be dicts and tuples, and the one tensor that holds them here.

A leaf is a space that is no Dict or Tuple, or a value of one. `what` names the values in an error.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .spaces import BoxSpace, Leaf, ProductSpace, Space, join, split


def leaves_of(value: Any, space: Space, what: str) -> list[Any]:
    """The leaves of a native value, which may have rows, in the space's order."""
    if not isinstance(space, ProductSpace):
        if isinstance(value, Mapping):
            raise ValueError(f"{what} have the keys {list(value)}, but each must be {space}.")
        return [value]
    parts = _by_name(value, space, what)
    if parts.keys() != set(map(str, space.names)):
        found = f"have the parts {list(parts)}" if parts else f"are of type {type(value).__name__}"
        raise ValueError(f"{what} {found}, but each must be {space}.")
    return [
        leaf
        for name, part in zip(space.names, space.parts, strict=True)
        for leaf in leaves_of(parts[str(name)], part, f"{what} at {name!r}")
    ]


def from_leaves(leaves: Sequence[Any], space: Space) -> Any:
    return _assembled(iter(leaves), space)


def is_dict_of(value: Mapping[Any, Any], space: Space) -> bool:
    """Whether it has the keys of a Dict space, at every depth, and so is no dict by agent."""
    try:
        leaves_of(value, space, "")
    except ValueError:
        return False
    return True


def array_of(leaf: Any, what: str) -> NDArray[np.float64]:
    """A copy, since the user's code may reuse its arrays."""
    try:
        return np.asarray(leaf).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be arrays of numbers ({error}).") from error


def tensor_of(leaf: Any, what: str) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else torch.from_numpy(array_of(leaf, what))


def is_one_number(*shapes: Sequence[int]) -> bool:
    """Other libraries hold one number as () or as (1,), whatever its space says."""
    return all(tuple(shape) in ((), (1,)) for shape in shapes)


def packed(value: Any, space: Space, what: str, *, any_scalar: bool = False) -> Tensor:
    """A native value with rows, as one new tensor. Its shapes are checked, and its numbers are not yet.

    With `any_scalar`, (N,) and (N, 1) stand for each other.
    """
    tensors: list[Tensor] = []
    for given, (leaf, name) in zip(leaves_of(value, space, what), _named(space, what), strict=True):
        values = tensor_of(given, name)
        if not values.dim():
            raise ValueError(f"{name} have shape (), and need a row for each episode.")
        if tensors and len(values) != len(tensors[0]):
            raise ValueError(f"{name} have {len(values)} rows, but another part has {len(tensors[0])}.")
        if any_scalar and is_one_number(values.shape[1:], leaf.shape):
            values = values.reshape(len(values), *leaf.shape)
        if tuple(values.shape[1:]) != leaf.shape:
            raise ValueError(f"{name} have shape {tuple(values.shape[1:])}, but each must be {leaf}.")
        tensors.append(values.to(tensors[0].device) if tensors else values)
    return join(tensors, space).clone()


def checked(values: Tensor, space: Space, what: str) -> Tensor:
    """Packed values in the space's type, if it holds them all."""
    for part, (leaf, name) in zip(split(values, space), _named(space, what), strict=True):
        if not (held := leaf.contains(part)).all():
            raise ValueError(f"{name} hold {part[~held][0].item():.15g}, but each must be {leaf}.")
    return space.cast(values)


def unpacked(values: Tensor, space: Space) -> Any:
    """A native value of new tensors. Choices are int64, and a Box in a Dict or Tuple has its own type."""
    if not isinstance(space, ProductSpace):
        return values.clone()
    leaves = [
        part.to(getattr(torch, leaf.dtype) if isinstance(leaf, BoxSpace) else torch.int64, copy=True)
        for part, leaf in zip(split(values, space), space.leaves, strict=True)
    ]
    return from_leaves(leaves, space)


def numpy_actions(actions: Tensor, leaf: Leaf) -> NDArray[Any]:
    """Actions as Gymnasium's `contains` wants them: of the space's type, and within its exact bounds."""
    if not isinstance(leaf, BoxSpace):
        return actions.numpy().astype(leaf.dtype)
    low, high = np.reshape([leaf.low, leaf.high], (2, *leaf.shape))
    array = actions.numpy().clip(low, high).astype(leaf.dtype)
    # A bound in float64 may lie just inside its float32 rounding.
    inwards = np.where(array < low, np.inf, np.where(array > high, -np.inf, array))
    return np.asarray(np.nextafter(array, inwards.astype(leaf.dtype)))


def _by_name(value: Any, space: ProductSpace, what: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if space.keys is not None:
        return {}
    shape = _array_shape(space)
    if shape is not None and not isinstance(value, tuple):
        # Such a tuple is often held as an array, as Blackjack's steps are in one of shape (N, 3).
        array: Any = value if isinstance(value, Tensor) else array_of(value, what)
        if array.ndim >= len(shape):
            rest = (slice(None),) * (len(shape) - 1)
            value = [array[(..., place, *rest)] for place in range(array.shape[-len(shape)])]
    return {str(place): part for place, part in enumerate(value)} if isinstance(value, tuple | list) else {}


def _array_shape(space: Space) -> tuple[int, ...] | None:
    """The shape of a native value as one array. A Dict has none, nor has a Tuple of unlike parts."""
    if not isinstance(space, ProductSpace):
        return space.shape
    first, *others = map(_array_shape, space.parts)
    if space.keys is not None or first is None or any(other != first for other in others):
        return None
    return (len(space.parts), *first)


def _assembled(leaves: Iterator[Any], space: Space) -> Any:
    if not isinstance(space, ProductSpace):
        return next(leaves)
    parts = [_assembled(leaves, part) for part in space.parts]
    return tuple(parts) if space.keys is None else dict(zip(space.keys, parts, strict=True))


def _named(space: Space, what: str) -> list[tuple[Leaf, str]]:
    if not isinstance(space, ProductSpace):
        return [(space, what)]
    parts = zip(space.names, space.parts, strict=True)
    return [leaf for name, part in parts for leaf in _named(part, f"{what} at {name!r}")]
