"""The user's data, a batch at a time and on the right device."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def combine(items: Sequence[Any], on_leaves: Callable[[Sequence[Any]], Any], rows: Sequence[int] = ()) -> Any:
    """Merge objects of one structure (tuples, lists, dicts, dataclasses) leaf by leaf.

    Plain lists or tuples with an item for each of their batch's `rows` count as leaves.
    """
    first = items[0]
    merged: Any
    if rows and all(map(_lists_rows, items, rows)):
        return on_leaves(items)
    if isinstance(first, Mapping):
        merged = copy.copy(first) if isinstance(first, dict) else {}
        for key in first:
            merged[key] = combine([item[key] for item in items], on_leaves, rows)
        return merged
    if isinstance(first, tuple | list) and all(len(item) == len(first) for item in items):
        parts = [combine(group, on_leaves, rows) for group in zip(*items, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        merged = copy.copy(first)
        for field in dataclasses.fields(first):
            part = combine([getattr(item, field.name) for item in items], on_leaves, rows)
            object.__setattr__(merged, field.name, part)
        return merged
    return on_leaves(items)


def _lists_rows(item: Any, rows: int) -> bool:
    """A pair (x, y) is no list of rows just because its batch has two."""
    if type(item) not in (list, tuple) or len(item) != rows:
        return False
    return not any(isinstance(part, Tensor) and part.shape[:1] == (rows,) for part in item)


def map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return combine([batch], lambda leaf: change(leaf[0]) if isinstance(leaf[0], Tensor) else leaf[0])


def moved(batch: Any, device: torch.device) -> Any:
    return batch if device.type == "cpu" else map_tensors(batch, lambda tensor: tensor.to(device))


def leaves_of(batch: Any, rows: Sequence[int] = ()) -> list[Any]:
    leaves: list[Any] = []
    combine([batch], leaves.extend, rows)
    return leaves


def tensors_in(batch: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(batch) if isinstance(leaf, Tensor)]


def count_rows(batch: Any) -> int:
    """The length of the first tensor in a batch, or 1 if it holds none."""
    return next((len(leaf) for leaf in tensors_in(batch) if leaf.dim()), 1)


def generators_of(data: object) -> list[torch.Generator]:
    """The generators that a DataLoader, its samplers or its dataset hold as `generator`."""
    holders = [data, *(getattr(data, part, None) for part in ("sampler", "batch_sampler", "dataset"))]
    holders += [getattr(holder, "sampler", None) for holder in holders[1:]]
    found = (getattr(holder, "generator", None) for holder in holders)
    return list({id(each): each for each in found if isinstance(each, torch.Generator)}.values())


def set_states(generators: Sequence[torch.Generator], states: Sequence[Tensor]) -> None:
    for generator, state in zip(generators, states, strict=True):
        generator.set_state(state)


@contextmanager
def reseeded(data: object) -> Iterator[None]:
    """A loader's own generator draws the same on each such pass, and is left as training had it."""
    generators = generators_of(data)
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(0)
    try:
        yield
    finally:
        set_states(generators, states)


def check_reiterable(data: Iterable[Any] | None, argument: str) -> None:
    if isinstance(data, Iterator):
        raise ValueError(
            f"{argument}= is a generator or an iterator, which runs dry after one pass. Give a list, "
            "a DataLoader, or an object whose __iter__ starts again."
        )
