"""Data of which each process has its own part, as the batches of all parts together."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from .._batches import NotConcatenable, as_one_batch, map_tensors
from .._loaders import generators_of
from .._protocols import DrawnByModel
from .._randomness import RandomStream
from .group import Group
from .joining import joined


@dataclass(frozen=True)
class Shard:
    """This process's batches. A pass over it gives those of all processes."""

    own: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        group = joined()
        return iter(self.own if group is None else AllShards(self.own, group, torch.device("cpu")))


@dataclass(frozen=True)
class AllShards:
    """Every process sees every batch, so shards of any lengths end together and no row counts twice."""

    own: Iterable[Any]
    group: Group
    device: torch.device
    joins: bool = True

    def __iter__(self) -> Iterator[Any]:
        mine = self._own_batches(int(torch.randint(2**30, ())))
        while True:
            with self.group.sharing_errors():
                found = self.group.every("a sharded batch", next(mine))
            batches = [batch for each in found for batch in each]
            if not batches:
                return
            yield from _as_one(batches) if self.joins else batches

    @property
    def from_model(self) -> bool:
        return isinstance(self.own, DrawnByModel) and self.own.from_model

    def unjoined(self) -> "AllShards":
        """For a verdict, which must not rest on a guess at where a batch keeps its rows."""
        return replace(self, joins=False)

    def _own_batches(self, seed: int) -> Iterator[list[Any]]:
        """Lists of one batch, and then of none. All that they draw follows from `seed`, so a pass replays."""
        for generator in generators_of(self.own):
            generator.manual_seed(seed + self.group.rank)
        # Shards of different lengths draw differently, which must not put the run's stream out of step.
        stream = RandomStream(seed + self.group.rank, self.device)
        with stream, _every_row_once(_distributed_sampler(self.own), seed):
            batches = iter(self.own)
            batch = next(batches, None)
        while batch is not None:
            yield [map_tensors(batch, Tensor.cpu)]
            with stream:
                batch = next(batches, None)
        yield from repeat([])


def is_sharded(data: object) -> bool:
    return isinstance(data, Shard) or _distributed_sampler(data) is not None


def _distributed_sampler(data: object) -> Any:
    samplers = (getattr(each, "sampler", None) for each in (data, getattr(data, "batch_sampler", None)))
    return next((s for s in samplers if isinstance(s, DistributedSampler) and s.num_replicas > 1), None)


@contextmanager
def _every_row_once(sampler: Any, epoch: int) -> Iterator[None]:
    """A DistributedSampler repeats or drops rows to make the shards equal, which would change a verdict."""
    if sampler is None:
        yield
        return
    sampler.set_epoch(epoch)
    sizes, rows = (sampler.total_size, sampler.num_samples), len(sampler.dataset)
    sampler.total_size, sampler.num_samples = rows, len(range(sampler.rank, rows, sampler.num_replicas))
    try:
        yield
    finally:
        sampler.total_size, sampler.num_samples = sizes


def _as_one(batches: list[Any]) -> list[Any]:
    """The batches joined or, where that could lose a row, one after the other."""
    try:
        return [as_one_batch(batches)]
    except NotConcatenable:
        return batches
