"""The user's data, a batch at a time and on the right device."""

import copy
import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor, nn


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


def moved(batch: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return batch
    return combine([batch], lambda leaf: leaf[0].to(device) if isinstance(leaf[0], Tensor) else leaf[0])


def tensors_in(batch: Any) -> list[Tensor]:
    leaves: list[Any] = []
    combine([batch], leaves.extend)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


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


class Outputs:
    """What the model returns for each batch of some data, computed anew on each pass."""

    def __init__(self, model: nn.Module, data: Iterable[Any], device: torch.device) -> None:
        self._model = model
        self._data = data
        self._device = device

    def __iter__(self) -> Iterator[Any]:
        return (output for output, _ in self.with_rows())

    def with_rows(self) -> Iterator[tuple[Any, int]]:
        for batch in self._batches():
            with torch.no_grad():
                output = self._model(batch)
            yield output, count_rows(batch)

    @torch.no_grad()
    def of_all_rows(self) -> Any:
        """The output for all batches as one, which is exact for any model, and takes the most memory."""
        batches = list(self._batches())

        def join(leaves: Sequence[Any]) -> Any:
            if isinstance(leaves[0], Tensor) and leaves[0].dim():
                return torch.cat(list(leaves))
            if isinstance(leaves[0], list | tuple):
                return [item for leaf in leaves for item in leaf]
            if any(leaf != leaves[0] for leaf in leaves):
                raise ValueError(f"The batches hold a {type(leaves[0]).__name__} that differs between them.")
            return leaves[0]

        return self._model(combine(batches, join, list(map(count_rows, batches))))

    def of_doubled_batch(self) -> Any:
        """The output for the first batch's rows twice over, which shows what in it has an entry a row."""
        with closing(self._batches()) as batches:
            batch = next(batches)
        rows = (count_rows(batch),)

        def doubled(pair: Sequence[Any]) -> Any:
            per_row = isinstance(pair[0], Tensor) and pair[0].shape[:1] == rows
            return torch.cat(list(pair)) if per_row else pair[0]

        return self._model(combine([batch, batch], doubled))

    def _batches(self) -> Generator[Any, None, None]:
        """A loader's own generator draws the same on each pass, and is left as training had it."""
        generators = generators_of(self._data)
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(0)
        try:
            for batch in self._data:
                yield moved(batch, self._device)
        finally:
            set_states(generators, states)


def check_reiterable(data: Iterable[Any] | None, argument: str) -> None:
    if isinstance(data, Iterator):
        raise ValueError(
            f"{argument}= is a generator or an iterator, which runs dry after one pass. Give a list, "
            "a DataLoader, or an object whose __iter__ starts again."
        )
