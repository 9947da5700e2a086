"""The user's data, a batch at a time and on the right device."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_NOTHING = object()


def combine(items: Sequence[Any], on_leaves: Callable[[Sequence[Any]], Any]) -> Any:
    """Merge objects of one structure (tuples, lists, dicts, dataclasses) leaf by leaf."""
    first = items[0]
    merged: Any
    if isinstance(first, Mapping):
        merged = copy.copy(first) if isinstance(first, dict) else {}
        for key in first:
            merged[key] = combine([item[key] for item in items], on_leaves)
        return merged
    if isinstance(first, tuple | list) and all(len(item) == len(first) for item in items):
        parts = [combine(group, on_leaves) for group in zip(*items, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        merged = copy.copy(first)
        for field in dataclasses.fields(first):
            part = combine([getattr(item, field.name) for item in items], on_leaves)
            object.__setattr__(merged, field.name, part)
        return merged
    return on_leaves(items)


def moved(batch: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return batch
    return combine([batch], lambda leaf: leaf[0].to(device) if isinstance(leaf[0], Tensor) else leaf[0])


def count_rows(batch: Any) -> int:
    """The length of the first tensor in a batch, or 1 if it holds none."""
    leaves: list[Any] = []
    combine([batch], leaves.extend)
    return next((len(leaf) for leaf in leaves if isinstance(leaf, Tensor) and leaf.dim()), 1)


class Passes:
    """Endless passes over the training data."""

    def __init__(self, data: Iterable[Any], device: torch.device) -> None:
        self._data = data
        self._device = device
        self._current: Iterator[Any] = iter(())

    def __next__(self) -> Any:
        batch = next(self._current, _NOTHING)
        if batch is _NOTHING:
            self._current = iter(self._data)
            batch = next(self._current, _NOTHING)
        if batch is _NOTHING:
            raise ValueError("data= gave no batch. It must not be empty, and must start again on each pass.")
        return moved(batch, self._device)


class Outputs:
    """What the model returns for each batch of some data, computed anew on each pass."""

    def __init__(self, model: nn.Module, data: Iterable[Any], device: torch.device) -> None:
        self._model = model
        self._data = data
        self._device = device

    def __iter__(self) -> Iterator[Any]:
        return (output for output, _ in self.with_rows())

    def with_rows(self) -> Iterator[tuple[Any, int]]:
        for batch in self._data:
            with torch.no_grad():
                output = self._model(moved(batch, self._device))
            yield output, count_rows(batch)


def check_reiterable(data: Iterable[Any] | None, argument: str) -> None:
    if isinstance(data, Iterator):
        raise ValueError(
            f"{argument}= is a generator or an iterator, which runs dry after one pass. Give a list, "
            "a DataLoader, or an object whose __iter__ starts again."
        )
