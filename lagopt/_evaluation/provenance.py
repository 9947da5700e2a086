"""Which of a forward pass's tensors are computed from the batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor

from .._batches import tensors_in
from .observer import Observer


class ObservedForward(NamedTuple):
    """One forward pass.

    Attributes:
        of_weights: By id, the output's tensors that were computed without the batch.
        takes_numbers: Whether it took a Python number out of a tensor of the batch's, as `.item()` does.
    """

    output: Any
    of_weights: dict[int, Tensor]
    takes_numbers: bool


def observe_forward(model: Callable[[Any], Any], batch: object) -> ObservedForward:
    provenance = _Provenance(batch)
    output = provenance.call(model, batch)
    of_weights = {id(each): each for each in tensors_in(output) if not provenance.is_from_batch(each)}
    return ObservedForward(output, of_weights, provenance.takes_numbers)


class _Provenance(Observer):
    """Follows the batch through every torch operation.

    It cannot follow Python's numbers. So a tensor made of them counts as the batch's, and so does every
    tensor made after a number was taken out of one of the batch's.
    """

    def __init__(self, batch: object) -> None:
        super().__init__()
        self._from_batch: WeakSet[object] = WeakSet()
        self.takes_numbers = False
        self._mark(batch)

    def is_from_batch(self, tensor: Tensor) -> bool:
        return tensor.layout is not torch.strided or tensor.untyped_storage() in self._from_batch

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        reads_batch = any(map(self.is_from_batch, tensors_in(operands)))
        # Models test their masks all the time, which gives a bool.
        self.takes_numbers |= reads_batch and type(result) in (int, float)
        if reads_batch or self.takes_numbers or operation is torch.ops.aten.lift_fresh.default:
            self._mark(result)

    def _mark(self, found: object) -> None:
        """By storage, since what is written to a view is written to its base."""
        dense = (tensor for tensor in tensors_in(found) if tensor.layout is torch.strided)
        self._from_batch.update(tensor.untyped_storage() for tensor in dense)
