"""Data of which each process has its own part: it trains on its own batches, and judges those of all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from .._batches import NotConcatenable, as_one_batch, count_rows, has_rows, leaves_of, map_tensors, moved
from .._loaders import check_reiterable, generators_of
from .._protocols import DrawnByModel
from .._randomness import RandomStream
from .communicator import Communicator
from .joining import joined
from .serialisation import fingerprint

FEWEST_ROWS = 2  # BatchNorm refuses one


@dataclass(frozen=True)
class Shard:
    """This process's batches. A pass over it gives those of all processes, joined."""

    own: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        return map(whole, Steps(self.own, Communicator(alone=False))) if joined() else iter(self.own)


@dataclass(frozen=True)
class Part:
    """This process's part of a step's batch.

    Attributes:
        rows: How many each process has.
        fingerprint: Of all parts, if the batch is the first of its pass.
    """

    own: Any
    rows: list[int]
    communicator: Communicator
    fingerprint: str = ""


def whole(batch: Any) -> Any:
    """The batch with the rows of all processes. All must ask together."""
    if not isinstance(batch, Part):
        return batch
    return moved(as_one_batch(_exchanged(batch.communicator, [batch.own])), batch.communicator.device)


def rows_in(batch: Any) -> int:
    """Of all processes."""
    return sum(batch.rows) if isinstance(batch, Part) else count_rows(batch)


@dataclass(frozen=True)
class AllShards:
    """Every process sees every batch, as it is, so a verdict counts no row twice and rests on no join."""

    own: Iterable[Any]
    communicator: Communicator

    def __iter__(self) -> Iterator[Any]:
        mine = self._own_batches()
        while True:
            with self.communicator.sharing_errors():
                batches = _exchanged(self.communicator, next(mine))
            if not batches:
                return
            yield from batches

    @property
    def from_model(self) -> bool:
        return isinstance(self.own, DrawnByModel) and self.own.from_model

    def _own_batches(self) -> Iterator[list[Any]]:
        """Lists of one batch, and then of none. All that they draw follows from `seed`, so a pass replays."""
        seed, rank = int(torch.randint(2**30, ())), self.communicator.rank
        for generator in generators_of(self.own):
            generator.manual_seed(seed + rank)
        # Shards of different lengths draw differently, which must not put the run's stream out of step.
        stream = RandomStream(seed + rank, self.communicator.device)
        with stream, _every_row_once(_distributed_sampler(self.own), seed):
            batches = iter(self.own)
            batch = next(batches, None)
        while batch is not None:
            yield [batch]
            with stream:
                batch = next(batches, None)
        yield from repeat([])


class Steps(AllShards):
    """A step has one batch from each shard that has any left.

    They stay where they are, as a `Part`, unless they would not join or a process has too few rows.
    """

    def __iter__(self) -> Iterator[Any]:
        mine, communicator = self._own_batches(), self.communicator
        for index in count():
            with communicator.sharing_errors():
                own = next(mine)
                told = (
                    sum(map(count_rows, own)),
                    list(map(_outline, own)),
                    "" if index else fingerprint(own),
                )
                rows, outlines, prints = zip(*communicator.every("a sharded step", told), strict=True)
                if not any(outlines):  # Every shard has ended.
                    return
                if min(rows) >= FEWEST_ROWS and all(each == outlines[0] != [None] for each in outlines):
                    steps = [Part(own[0], list(rows), communicator, "".join(prints))]
                else:
                    steps = _as_one(_exchanged(communicator, own))
            yield from steps


def batches_of(communicator: Communicator, data: Iterable[Any] | None, argument: str) -> Iterable[Any] | None:
    """The user's data as batches that are the same on every process."""
    own = data.own if isinstance(data, Shard) else data
    check_reiterable(own, argument)
    is_sharded = isinstance(data, Shard) or _distributed_sampler(data) is not None
    return AllShards(own, communicator) if own is not None and is_sharded and communicator.count > 1 else own


def for_training(batches: Iterable[Any]) -> Iterable[Any]:
    return Steps(batches.own, batches.communicator) if isinstance(batches, AllShards) else batches


def _exchanged(communicator: Communicator, own: list[Any]) -> list[Any]:
    found = communicator.every("a sharded batch", [map_tensors(each, Tensor.cpu) for each in own])
    return [batch for each in found for batch in each]


def _outline(batch: Any) -> str | None:
    """The same for batches that differ only in their rows. None if a part cannot be compared."""
    rows = count_rows(batch)
    leaves = [
        repr(getattr(leaf, "shape", ())[1:]) if has_rows(leaf, rows) else leaf
        for leaf in leaves_of(batch, [rows])
    ]
    are_plain = all(isinstance(each, Tensor | np.ndarray | str | int | float | None) for each in leaves)
    return fingerprint(leaves) if are_plain else None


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
