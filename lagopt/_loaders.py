"""The user's `data=` and `validation=`: their generators, and passes that do not disturb each other."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

_WRAPPERS_DEEP = 4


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


def apart_from_training(data: Any, training: object) -> Any:
    """`data`, such that a pass over it leaves a pass over `training` where it is.

    A DataLoader with persistent workers has one iterator, which every new pass resets. So where training uses
    such a loader, itself or inside a wrapper, it is replaced by a copy that starts workers of its own.
    """
    in_use = {id(loader) for loader in _persistent_loaders(training)}

    def replaced(holder: Any) -> Any:
        if in_use.isdisjoint(map(id, _persistent_loaders(holder))):
            return holder
        if type(holder) in (list, tuple):
            return type(holder)(map(replaced, holder))
        if isinstance(holder, dict):
            return {key: replaced(part) for key, part in holder.items()}
        twin = copy.copy(holder)
        if id(holder) in in_use:
            vars(twin).update(persistent_workers=False, _iterator=None)
        else:
            vars(twin).update(replaced(vars(holder)))
        return twin

    return replaced(data)


def _persistent_loaders(holder: object, depth: int = _WRAPPERS_DEEP) -> Iterator[DataLoader[Any]]:
    if isinstance(holder, DataLoader) and holder.persistent_workers:
        yield holder
    elif depth and isinstance(holder, Iterable) and not isinstance(holder, Tensor | nn.Module):
        parts = holder if isinstance(holder, list | tuple) else getattr(holder, "__dict__", {}).values()
        for part in holder.values() if isinstance(holder, dict) else parts:
            yield from _persistent_loaders(part, depth - 1)


def check_reiterable(data: Iterable[Any] | None, argument: str) -> None:
    if isinstance(data, Iterator):
        raise ValueError(
            f"{argument}= is a generator or an iterator, which runs dry after one pass. Give a list, "
            "a DataLoader, or an object whose __iter__ starts again."
        )
