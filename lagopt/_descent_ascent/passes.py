"""Endless passes over the training data, and finding the same place in them again."""

import warnings
from collections.abc import Iterable, Iterator
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._batches import leaves_of, map_tensors, moved, tensors_in
from .._checkpoint import CheckpointMismatch, digest
from .._loaders import generators_of, persistent_loaders, set_states
from .._processes import Part, whole
from .._protocols import DrawnByModel
from .._randomness import global_generators

_NOTHING = object()


class Passes:
    """An iterator cannot be saved. So a pass is begun again from the same random state, and wound forward."""

    def __init__(self, data: Iterable[Any], device: torch.device) -> None:
        self._data = data
        self._device = device
        self._generators: list[Any] = [*global_generators(device), *generators_of(data)]
        self._begin()
        self._waiting = self._first
        self._objects = _objects_in(self._first)

    @property
    def are_drawn_by_model(self) -> bool:
        return isinstance(self._data, DrawnByModel) and self._data.from_model

    def can_copy(self, batches: object) -> bool:
        """Whether these later batches hold only tensors, plain values, and objects that all batches share."""
        shared = {id(each) for each in self._objects if not isinstance(each, np.ndarray)}
        return shared.issuperset(map(id, _objects_in(batches)))

    def __next__(self) -> Any:
        return moved(self._take(), self._device)

    def next_without_waiting(self) -> Any:
        return moved(map_tensors(self._take(), self._sent), self._device)

    def _sent(self, tensor: Tensor) -> Tensor:
        """CUDA reads pinned memory later, so that must be a DataLoader's new copy, which nobody refills."""
        if self._device.type != "cuda" or not tensor.is_cpu:
            return tensor
        is_safe = getattr(self._data, "pin_memory", None) is True or not tensor.is_pinned()
        return tensor.to(self._device, non_blocking=is_safe)

    def _take(self) -> Any:
        batch, self._waiting = self._waiting, _NOTHING
        if batch is _NOTHING:
            batch = next(self._current, _NOTHING)
            self._taken += 1
        if batch is _NOTHING:
            self._begin()
            batch = self._first
        return batch

    def _begin(self) -> None:
        self._states = [generator.get_state() for generator in self._generators]
        self._current: Iterator[Any] = iter(self._data)
        self._first = next(self._current, _NOTHING)
        self._taken = 1
        if self._first is _NOTHING:
            raise ValueError("data= gave no batch. It must not be empty, and must start again on each pass.")

    def state_dict(self) -> dict[str, Any]:
        return {
            "at_start": self._states,
            "now": [generator.get_state() for generator in self._generators],
            "first_batch": _name_of(self._first),
            "taken": self._taken,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["now"]) != len(self._generators):
            raise CheckpointMismatch("the data's generator")
        if self.are_drawn_by_model:
            # The weights that drew the interrupted pass are gone, so the next step begins a new one.
            self._current = iter(())
        else:
            self._wind_forward(state)
        set_states(self._generators, state["now"])

    def _wind_forward(self, state: dict[str, Any]) -> None:
        first = self._begin_again(state)
        # Earlier releases named a sharded batch by its joined rows.
        if state["first_batch"] != first and state["first_batch"] != _name_of(whole(self._first)):
            if self._begin_again(state) == first and not persistent_loaders(self._data):
                raise CheckpointMismatch("the training data")
            warnings.warn(
                "data= draws on randomness or state that a checkpoint cannot hold. The run goes on, "
                "but on other batches than if it had not stopped.",
                stacklevel=2,
            )
        for _ in range(state["taken"] - 1):
            next(self._current, None)
        self._taken = state["taken"]

    def _begin_again(self, state: dict[str, Any]) -> str:
        set_states(self._generators, state["at_start"])
        self._begin()
        return _name_of(self._first)


def _objects_in(batch: object) -> list[object]:
    return [leaf for leaf in leaves_of(batch) if not isinstance(leaf, Tensor | Number | str | None)]


def _name_of(batch: object) -> str:
    return batch.fingerprint if isinstance(batch, Part) else digest(*tensors_in(batch))
