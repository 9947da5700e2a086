"""What a script or a plugin may ask of the processes that it runs in."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from .communicator import Communicator
from .joining import ALONE, IN_A_RUN, joined, switched_on
from .shards import Shard

Value = TypeVar("Value")


class Processes:
    """The processes of this job: those of `torchrun` or of the script's process group, else just this one.

    All of them must make one, and call `first` and `together`, in the same order. One that is made inside a
    run, by an audit or a callback, knows its rank and waits for no other process.

    Attributes:
        rank: This process's number, from 0.
        count: How many there are.
        writes: Whether this is the one that writes files and prints.

    >>> processes = Processes()
    >>> processes.count, processes.writes, processes.first("a seed")
    (1, True, 'a seed')
    """

    def __init__(self) -> None:
        everyone = Communicator(alone=not joined())
        self._communicator = Communicator() if IN_A_RUN.get() else everyone
        self.rank, self.count, self.writes = everyone.rank, everyone.count, everyone.writes

    def first(self, value: Value) -> Value:
        """Rank 0's `value`, which must pickle. The others wait for it, and get its tensors on the CPU."""
        with self._communicator.sharing_errors():
            return self._communicator.first("Processes.first", value)

    @contextmanager
    def together(self) -> Iterator[None]:
        """All leave this block together, and an error that one raises in it is raised by all."""
        with self._communicator.sharing_errors():
            yield
            self._communicator.every("the end of Processes.together", None)

    @staticmethod
    def alone() -> AbstractContextManager[None]:
        """Inside this block a new run, or a new `Processes`, knows of no other process."""
        return switched_on(ALONE)

    @staticmethod
    def sharded(batches: Iterable[Any]) -> Iterable[Any]:
        """For `data=` or `validation=`: these are this process's own rows, and the others have the rest."""
        return Shard(batches)
