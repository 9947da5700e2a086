"""The processes of the user's own torch.distributed job."""

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._processes import Communicator
from .._processes.serialisation import as_bytes, dumps, portable

Value = TypeVar("Value")


class Ranks(Communicator):
    """All ranks of the default group, or this process alone if there is none."""

    @property
    def count(self) -> int:
        return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1

    @property
    def rank(self) -> int:
        return dist.get_rank() if self.count > 1 else 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(tensor := tensor.clone())
        return tensor

    def gather(self, tensor: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Each rank's tensor, without gradient. They differ only in these lengths."""
        padded = tensor.new_zeros(max(lengths), *tensor.shape[1:])
        padded[: len(tensor)] = tensor.detach()
        parts = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather([as_bytes(part) for part in parts], as_bytes(padded))
        return [part[:length] for part, length in zip(parts, lengths, strict=True)]

    def every(self, topic: str, value: Value) -> list[Value]:
        """Each rank's value. The other ranks' tensors arrive on the CPU."""
        if self.count == 1:
            return [value]
        sent: list[Any] = [None] * self.count
        dist.all_gather_object(sent, (topic, dumps(value)), self._on_host)
        if others := {each for each, _ in sent} - {topic}:
            raise RuntimeError(
                f"This rank is at {topic}, and another at {others.pop()}. All must make the same calls."
            )
        return [value if rank == self.rank else pickle.loads(each) for rank, (_, each) in enumerate(sent)]

    def results_of(self, topic: str, work: Callable[[], Value]) -> list[Value]:
        """Each rank's result. An error on one is raised on all, so that none waits for ever."""
        try:
            result = work()
        except Exception as error:
            self.every(topic, portable(error))
            raise
        results = self.every(topic, result)
        for each in results:
            if isinstance(each, Exception):
                raise each
        return results

    @torch.no_grad()
    def average_gradients(self, parameters: list[Tensor]) -> None:
        if self.count == 1:
            return
        dense = [torch.zeros_like(each) if each.grad is None else each.grad.to_dense() for each in parameters]
        means = self.sum(torch.cat([each.reshape(-1) for each in dense])) / self.count
        for parameter, mean in zip(parameters, means.split([each.numel() for each in dense]), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape))

    @torch.no_grad()
    def adopt_first(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(first := tensor.detach().clone(memory_format=torch.contiguous_format), 0)
            tensor.copy_(first)

    @cached_property
    def _on_host(self) -> Any:
        """Python objects that went through the device would have to wait for it."""
        return None if "gloo" in dist.get_backend() else dist.new_group(backend="gloo")

    def __getstate__(self) -> dict[str, Any]:
        return {}  # A process group cannot be copied.
