"""Which of a forward pass's tensors are computed from the batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn

from .._batches import leaves_of, tensors_in
from .observer import Observer


class ObservedForward(NamedTuple):
    """One forward pass.

    Attributes:
        of_weights: By id, the output's tensors and numbers that were computed without the batch.
        sums_rows: Whether it summed over the rows, and got something as long as the batch.
        may_branch: Whether Python read a value of the batch, which may have decided a None or a text.
    """

    output: Any
    of_weights: dict[int, object]
    sums_rows: bool
    may_branch: bool


def observe_forward(model: Callable[[Any], Any], batch: object) -> ObservedForward:
    provenance = _Provenance(batch)
    output = provenance.call(model, batch)
    of_weights = {id(each): each for each in leaves_of(output) if provenance.is_of_weights(each)}
    return ObservedForward(output, of_weights, provenance.sums_rows, provenance.python_read_batch)


class _Provenance(Observer):
    """Follows the batch through every torch operation.

    It cannot follow Python's numbers. So a tensor made of them counts as the batch's, and so does every
    tensor made after a number was taken out of one of the batch's. If the model may have branched on the
    batch, so does a tensor that no weight reaches, such as the 0 for a gap between groups that are not there.
    """

    def __init__(self, batch: object) -> None:
        super().__init__()
        self._from_batch: WeakSet[object] = WeakSet(_storages(batch))
        self._from_weights: WeakSet[object] = WeakSet()
        self._takes_numbers = self._may_branch = self.sums_rows = False

    @property
    def python_read_batch(self) -> bool:
        return self._takes_numbers or self._may_branch

    def is_of_weights(self, leaf: object) -> bool:
        if not isinstance(leaf, Tensor):
            return isinstance(leaf, int | float) and not self.python_read_batch
        return not self._is_from_batch(leaf) and (self._is_from_weights(leaf) or not self._may_branch)

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        tensors = tensors_in(operands)
        if reads_batch := any(map(self._is_from_batch, tensors)):
            self._takes_numbers |= type(result) in (int, float)
            has_its_own_shape = torch.Tag.dynamic_output_shape in getattr(operation, "tags", ())
            self._may_branch |= type(result) is bool or has_its_own_shape
            if operation is torch.ops.aten.sum.dim_IntList and {0, -tensors[0].dim()} & {
                *(operands[1] or ())
            }:
                self.sums_rows |= tensors[0].shape[:1] == tensors[0].shape[1:2]
        if reads_batch or self._takes_numbers or operation is torch.ops.aten.lift_fresh.default:
            self._from_batch.update(_storages(result))
        elif any(map(self._is_from_weights, tensors)):
            self._from_weights.update(_storages(result))

    def _is_from_batch(self, tensor: Tensor) -> bool:
        return tensor.layout is not torch.strided or tensor.untyped_storage() in self._from_batch

    def _is_from_weights(self, tensor: Tensor) -> bool:
        return isinstance(tensor, nn.Parameter) or tensor.untyped_storage() in self._from_weights


def _storages(found: object) -> list[object]:
    """What is written to a view is written to its base."""
    return [tensor.untyped_storage() for tensor in tensors_in(found) if tensor.layout is torch.strided]
