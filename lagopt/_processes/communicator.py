"""Collectives that an error on one process cannot leave waiting.

Whatever the processes of a run do together opens with a message of one fixed size. So a process that fails
need not know where the others are: it sends its error as its next message, and all of them raise it.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, distributed, nn

from .._batches import moved
from .joining import IN_A_RUN, host_group, joined, switched_on, world_size
from .serialisation import as_bytes, dumps, is_dense, portable

Value = TypeVar("Value")

MESSAGE_BYTES = 8_192
_FAILED = "an error"
_NONE, _SPARSE, _DENSE = range(3)
_CPU = torch.device("cpu")


class Communicator:
    """The processes of the default group, whenever that is made, or this one `alone`.

    A `topic` names the place in the program, so that processes can tell if they part.
    """

    _known_to_all: ClassVar[BaseException | None] = None

    def __init__(self, device: torch.device = _CPU, *, alone: bool = True) -> None:
        self.device, self._alone = device, alone

    @property
    def count(self) -> int:
        return 1 if self._alone else world_size()

    @property
    def rank(self) -> int:
        return distributed.get_rank() if self.count > 1 else 0

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def every(self, topic: str, value: Value) -> list[Value]:
        """Each process's value, by rank. The others' tensors arrive on the CPU."""
        if self.count == 1:
            return [value]
        messages = self._exchange(topic, value)
        for rank, (their_topic, error) in enumerate(messages):
            if their_topic == _FAILED:
                error.add_note(f"Raised on process {rank} of {self.count}.")
                raise self._on_all(error)
        if any(their_topic != topic for their_topic, _ in messages):
            places = ", ".join(f"process {rank} is at {each}" for rank, (each, _) in enumerate(messages))
            raise self._on_all(
                RuntimeError(
                    f"The processes are out of step: {places}. All must make the same calls in the same "
                    "order. Put a solve that only one makes in `with Processes.alone():`."
                )
            )
        return [theirs for _, theirs in messages]

    def first(self, topic: str, value: Value) -> Value:
        """Rank 0's value, with its tensors on `device`."""
        if self.count == 1:
            return value
        first: Value = moved(self.every(topic, None if self.rank else value)[0], self.device)
        return first

    def results_of(self, topic: str, work: Callable[[], Value]) -> list[Value]:
        """Each process's result. An error on one is raised on all."""
        with self.sharing_errors():
            return self.every(topic, work())

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """An error inside is raised by the others too, at their next message. The block must end with one."""
        try:
            yield
        except BaseException as error:
            if self.count > 1 and error is not self._known_to_all:
                with suppress(RuntimeError):  # The others are gone, and this error says more.
                    self._exchange(_FAILED, portable(error))
                self._on_all(error)
            raise

    @contextmanager
    def working(self) -> Iterator[None]:
        """As `sharing_errors`, for a run. A solve that is started inside is this process's own affair."""
        with self.sharing_errors(), switched_on(IN_A_RUN, self.count > 1):
            yield

    def gather(self, flat: Tensor) -> list[Tensor]:
        """Each process's vector, all of one length. In a run it follows a message, and no user code."""
        found = list(flat.new_empty(self.count, len(flat)))
        self._call(distributed.all_gather, found, flat, on=flat.device)
        return found

    def add_up(self, tensor: Tensor) -> Tensor:
        """Sum over the processes, in place. In a run it too follows a message."""
        if self.count > 1:
            self._call(distributed.all_reduce, tensor, on=tensor.device)
        return tensor

    def average_gradients(self, parameters: list[Tensor]) -> None:
        """In one flat vector for each dtype. A parameter that has none on any process is left with none."""
        if self.count == 1:
            return
        mine = bytes(_NONE if p.grad is None else _SPARSE if p.grad.is_sparse else _DENSE for p in parameters)
        forms = map(max, zip(*self.every("the gradients", mine), strict=True))
        by_type: dict[object, list[tuple[Tensor, int]]] = {}
        for parameter, form in zip(parameters, forms, strict=True):
            if form != _NONE:
                by_type.setdefault((parameter.dtype, parameter.device), []).append((parameter, form))
        for alike in by_type.values():
            dense = [torch.zeros_like(p) if p.grad is None else p.grad.detach().to_dense() for p, _ in alike]
            flat = self.add_up(torch.cat([each.reshape(-1) for each in dense]).div_(self.count))
            means = flat.split([each.numel() for each in dense])
            for (parameter, form), gradient, mean in zip(alike, dense, means, strict=True):
                gradient.copy_(mean.view(gradient.shape))
                parameter.grad = gradient.to_sparse(1) if form == _SPARSE else gradient

    @torch.no_grad()
    def adopt_first(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite these tensors with rank 0's."""
        if self.count == 1 or not (tensors := [each for each in tensors if not nn.parameter.is_lazy(each)]):
            return
        kinds = self.every("the weights", [(each.shape, each.dtype) for each in tensors])
        if any(each != kinds[0] for each in kinds):
            raise ValueError("The processes have models of different shapes or types.")
        # A sparse tensor comes in a message, which can fail on one process. No broadcast may follow that.
        tensors = sorted(tensors, key=is_dense, reverse=True)
        firsts = [self._first_of(each) for each in tensors]
        for tensor, first in zip(tensors, firsts, strict=True) if self.rank else ():
            tensor.copy_(first)

    def _first_of(self, tensor: Tensor) -> Tensor:
        if not is_dense(tensor):
            return self.first("a sparse weight", tensor)
        flat = as_bytes(tensor)
        self._call(distributed.broadcast, flat, 0, on=flat.device)
        return flat.view(tensor.dtype).view(tensor.shape)

    def _exchange(self, topic: str, value: object) -> list[tuple[str, Any]]:
        """torch's object collectives are two collectives each, so they carry only what the first cannot."""
        body = dumps((topic, value))
        head = bytearray(body if len(body) <= MESSAGE_BYTES else b"").ljust(MESSAGE_BYTES, b"\0")
        bodies: list[Any] = [each.numpy() for each in self.gather(torch.frombuffer(head, dtype=torch.uint8))]
        long = [rank for rank, each in enumerate(bodies) if not each[0]]
        if len(long) == 1:
            self._call(distributed.broadcast_object_list, sent := [body], long[0])
            bodies[long[0]] = sent[0]
        elif long:
            self._call(distributed.all_gather_object, bodies, body)
        return [(topic, value) if rank == self.rank else pickle.loads(b) for rank, b in enumerate(bodies)]

    def _call(self, collective: Callable[..., object], *arguments: object, on: torch.device = _CPU) -> None:
        try:
            collective(*arguments, group=host_group() if on.type == "cpu" else None)
        except RuntimeError as cause:
            raise self._on_all(
                RuntimeError(
                    f"Process {self.rank} lost touch with the others: one has ended or was killed. "
                    "Start the job again; a solve with checkpoint= goes on from the last save."
                )
            ) from cause

    @staticmethod
    def _on_all(error: BaseException) -> BaseException:
        Communicator._known_to_all = error
        return error


def communicator_on(device: torch.device) -> Communicator:
    """That of a new run, which joins torchrun's processes if the script has not."""
    return Communicator(device, alone=IN_A_RUN.get() or not joined())
