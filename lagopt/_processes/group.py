"""Collectives that an error on one process cannot leave waiting.

Whatever the processes do together opens with a message of one fixed size. So a process that fails need not
know where the others are: it sends its error as its next message, and all of them raise it.
"""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from .serialisation import dumps, portable

Value = TypeVar("Value")

# A dead process shows by its closed connection, so the timeout need not cut short a slow audit.
PATIENCE = timedelta(days=7)
_MESSAGE, _LENGTH = 1024, 8
_FAILED = "an error"


class Group:
    """The processes of the default process group, on channels of our own that leave the script's alone."""

    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        self._channels: dict[str, Any] = {}
        self._known_to_all: BaseException | None = None
        self._channel("gloo")

    def every(self, topic: str, value: Value) -> list[Value]:
        """Each process's value, by rank. The others' tensors arrive on the CPU."""
        messages = self._exchange(topic, value)
        for rank, (their_topic, error) in enumerate(messages):
            if their_topic == _FAILED:
                error.add_note(f"Raised on process {rank} of {self.count}.")
                self._known_to_all = error
                raise error
        if any(their_topic != topic for their_topic, _ in messages):
            places = ", ".join(f"process {rank} is at {each}" for rank, (each, _) in enumerate(messages))
            self._known_to_all = RuntimeError(
                f"The processes are out of step: {places}. All must make the same calls in the same order. "
                "Put a solve that only one makes in `with Processes.alone():`."
            )
            raise self._known_to_all
        return [theirs for _, theirs in messages]

    def first(self, topic: str, value: Value) -> Value:
        """Rank 0's value."""
        return self.every(topic, [] if self.rank else [value])[0][0]

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """An error inside is raised by the others too, at their next message. The block must end with one."""
        try:
            yield
        except BaseException as error:
            if error is not self._known_to_all:
                self._known_to_all = error
                with suppress(RuntimeError):  # The others are gone, and this error says more.
                    self._exchange(_FAILED, portable(error))
            raise

    @torch.no_grad()
    def adopt_first(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite these tensors with rank 0's."""
        firsts = self.first("the weights", list(tensors))
        if self.rank:
            if [each.shape for each in firsts] != [each.shape for each in tensors]:
                raise ValueError(f"Process {self.rank} has a model of another shape than process 0.")
            for tensor, first in zip(tensors, firsts, strict=True):
                tensor.copy_(first)

    def gathered(self, flat: Tensor) -> list[Tensor]:
        """Each process's vector, all of one length. It must follow a message, with no user code between."""
        found = list(flat.new_empty(self.count, len(flat)))
        with self._connected():
            distributed.all_gather(found, flat, self._channel_for(flat))
        return found

    def add_up(self, flat: Tensor) -> None:
        """Sum a vector over the processes, in place. It too must follow a message."""
        with self._connected():
            distributed.all_reduce(flat, group=self._channel_for(flat))

    def close(self) -> None:
        self._channels.clear()

    def _exchange(self, topic: str, value: object) -> list[tuple[str, Any]]:
        body = dumps((topic, value))
        heads = self._gathered_bytes(len(body).to_bytes(_LENGTH) + body[: _MESSAGE - _LENGTH], _MESSAGE)
        sizes = [int.from_bytes(head[:_LENGTH]) for head in heads]
        bodies = [head[_LENGTH:] for head in heads]
        long = [rank for rank, size in enumerate(sizes) if size > _MESSAGE - _LENGTH]
        if len(long) > 1:
            bodies = self._gathered_bytes(body, max(sizes))
        elif long:
            whole = _padded(body, max(sizes))
            with self._connected():
                distributed.broadcast(whole, long[0], self._channel("gloo"))
            bodies[long[0]] = whole.numpy().data
        return [(topic, value) if rank == self.rank else pickle.loads(b) for rank, b in enumerate(bodies)]

    def _gathered_bytes(self, content: bytes, size: int) -> list[memoryview]:
        return [each.numpy().data for each in self.gathered(_padded(content, size))]

    def _channel_for(self, tensor: Tensor) -> Any:
        return self._channel("nccl" if tensor.is_cuda else "gloo")

    def _channel(self, backend: str) -> Any:
        if backend not in self._channels:
            self._channels[backend] = distributed.new_group(backend=backend, timeout=PATIENCE)
        return self._channels[backend]

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as cause:
            self._known_to_all = RuntimeError(
                f"Process {self.rank} lost touch with the others: one has ended or was killed. "
                "Start the job again; with checkpoint= it goes on from the last save."
            )
            raise self._known_to_all from cause


def _padded(content: bytes, size: int) -> Tensor:
    return torch.frombuffer(bytearray(content).ljust(size, b"\0"), dtype=torch.uint8)
