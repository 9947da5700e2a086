"""All that a run does differently in several processes than in one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .._batches import moved
from .._loaders import check_reiterable, reseeded
from .._randomness import RandomStream
from . import alike
from .gradients import average_gradients
from .group import Group
from .interrupts import deferring_ctrl_c
from .joining import IN_A_RUN, joined, switched_on
from .shards import AllShards, Shard, is_sharded
from .split import SplitModel

Value = TypeVar("Value")
Forward = Callable[[Any, int], Any]

_NOTHING_TO_DO = nullcontext()


class Communicator:
    """A run in one process. A `topic` names the place in the run, so that processes can tell if they part."""

    writes = True

    def every(self, topic: str, value: Value) -> list[Value]:
        """Each process's value, by rank."""
        return [value]

    def first(self, topic: str, value: Value) -> Value:
        """Rank 0's value, with its tensors on the run's device."""
        return value

    def working(self) -> AbstractContextManager[None]:
        """An error inside is raised on all processes. The block must end with `every` or `first`."""
        return _NOTHING_TO_DO

    def deferring_ctrl_c(self, note: Callable[[], None]) -> AbstractContextManager[None]:
        return _NOTHING_TO_DO

    def batches(self, data: Iterable[Any] | None, argument: str) -> Iterable[Any] | None:
        """The user's data as batches that are the same on every process."""
        own = data.own if isinstance(data, Shard) else data
        check_reiterable(own, argument)
        return own

    def forward(self, model: nn.Module, first_batch: object, first_output: object) -> Forward:
        """From a training batch and the step's number to the model's output on all of that batch."""
        return lambda batch, step: model(batch)

    def average_gradients(self, parameters: list[Tensor]) -> None:
        pass

    def adopt_first(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite these tensors with rank 0's."""

    def require_same_settings(self, settings: Callable[[], Mapping[str, object]]) -> None:
        pass

    def require_same_data(self, data: Iterable[Any] | None, validation: Iterable[Any] | None) -> None:
        pass

    def require_same_values(self, objective: float, values: Iterable[float] | Tensor) -> None:
        pass


class GroupCommunicator(Communicator):
    def __init__(self, group: Group, device: torch.device) -> None:
        self._group, self._device = group, device
        self.writes = group.rank == 0

    def every(self, topic: str, value: Value) -> list[Value]:
        return self._group.every(topic, value)

    def first(self, topic: str, value: Value) -> Value:
        first: Value = moved(self._group.first(topic, value), self._device)
        return first

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._group.sharing_errors(), switched_on(IN_A_RUN):
            yield

    def deferring_ctrl_c(self, note: Callable[[], None]) -> AbstractContextManager[None]:
        return deferring_ctrl_c(note)

    def batches(self, data: Iterable[Any] | None, argument: str) -> Iterable[Any] | None:
        own = super().batches(data, argument)
        return AllShards(own, self._group, self._device) if own is not None and is_sharded(data) else own

    def forward(self, model: nn.Module, first_batch: object, first_output: object) -> Forward:
        split, group = SplitModel(model, self._group, self._device, first_batch, first_output), self._group
        # Nothing is drawn from the run's stream, so the batches are shuffled as in one process.
        seed = torch.initial_seed()
        return lambda batch, step: split(batch, RandomStream(hash((seed, step, group.rank)), self._device))

    def average_gradients(self, parameters: list[Tensor]) -> None:
        average_gradients(self._group, parameters)

    def adopt_first(self, tensors: Sequence[Tensor]) -> None:
        self._group.adopt_first([each for each in tensors if not nn.parameter.is_lazy(each)])

    def require_same_settings(self, settings: Callable[[], Mapping[str, object]]) -> None:
        alike.require_same_settings(self._group, settings())

    def require_same_data(self, data: Iterable[Any] | None, validation: Iterable[Any] | None) -> None:
        """Every row that is judged is compared, and the first batch of those that are only trained on."""
        for name, batches in (("data", data), ("validation", validation)):
            sharded = set(self.every("the kind of data", (batches is None, isinstance(batches, AllShards))))
            if len(sharded) > 1:
                raise ValueError(f"{name}= is given, or sharded, on some processes only.")
            is_judged = name == "validation" or validation is None
            if isinstance(batches, AllShards):
                if is_judged:
                    with RandomStream(0, self._device), reseeded(batches.own):
                        alike.require_own_batches(self._group, batches.own, name)
            elif batches is not None:
                with RandomStream(0, self._device), reseeded(batches):
                    alike.require_same_batches(self._group, islice(batches, None if is_judged else 1), name)

    def require_same_values(self, objective: float, values: Iterable[float] | Tensor) -> None:
        alike.require_same_values(self._group, [objective, *map(float, values)])


def communicator_on(device: torch.device) -> Communicator:
    """A solve that a model, an audit or a callback starts is that process's own affair."""
    group = None if IN_A_RUN.get() else joined()
    return Communicator() if group is None else GroupCommunicator(group, device)
