"""The user's `data=` and `validation=`: their generators, and passes that do not disturb each other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ._references import held_by


def generators_of(data: object) -> list[torch.Generator]:
    """The generators that a DataLoader, its samplers or its dataset hold as `generator`."""
    holders = [data, *(getattr(data, part, None) for part in ("sampler", "batch_sampler", "dataset"))]
    holders += [getattr(holder, "sampler", None) for holder in holders[1:]]
    found = (getattr(holder, "generator", None) for holder in holders)
    return list({id(each): each for each in found if isinstance(each, torch.Generator)}.values())


def set_states(generators: Sequence[Any], states: Sequence[Tensor]) -> None:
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


def persistent_loaders(data: object) -> list[object]:
    """The DataLoaders with persistent workers that `data` is or wraps."""

    def is_one(each: object) -> bool:
        return isinstance(each, DataLoader) and each.persistent_workers

    def may_wrap_one(each: object) -> bool:
        return isinstance(each, Iterable) and not isinstance(each, Tensor | nn.Module)

    return [data] if is_one(data) else held_by(data, is_one, may_wrap_one)


@contextmanager
def with_new_workers(loaders: Sequence[object]) -> Iterator[None]:
    """Inside, a pass over these loaders starts workers of its own.

    A loader with persistent workers has one iterator, which every new pass would reset under training's feet.
    """
    for loader in loaders:
        vars(loader)["persistent_workers"] = False  # A DataLoader refuses plain assignment.
    try:
        yield
    finally:
        for loader in loaders:
            vars(loader)["persistent_workers"] = True


def check_reiterable(data: Iterable[Any] | None, argument: str) -> None:
    if isinstance(data, Iterator):
        raise ValueError(
            f"{argument}= is a generator or an iterator, which is exhausted after one pass. Give a list, "
            "a DataLoader, or an object whose __iter__ starts again."
        )
