"""What a call reads besides its argument: weights, constants, or what a forward pass left behind."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import tensors_in
from .observer import Observer


class Reads(Observer):
    """Records the operands of every torch operation that come neither from the argument nor from another.

    Attributes:
        numbers: The Python numbers among them. Where one came from cannot be seen.
    """

    def __init__(self, argument: object) -> None:
        super().__init__()
        # The tensors are kept beside their ids, so that no other tensor can be given the same one.
        self._read: dict[int, tuple[Tensor, int]] = {}
        self._own = {id(tensor): tensor for tensor in tensors_in(argument)}
        self.numbers: set[object] = set()

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        if operation is torch.ops.aten.lift_fresh.default:  # torch.tensor(...) of Python's numbers
            self.numbers.add(repr(operands[0].tolist()))
        else:
            self.numbers.update(each for each in operands if isinstance(each, int | float) and each == each)
            self.note(operands)
        self._own.update((id(tensor), tensor) for tensor in tensors_in(result))

    def note(self, read: object) -> None:
        for tensor in tensors_in(read):
            if id(tensor) not in self._own and id(tensor) not in self._read and not tensor.is_meta:
                self._read[id(tensor)] = tensor, version_of(tensor)
                if _can_sum(tensor) and not isinstance(tensor, nn.Parameter):
                    self.numbers.add(repr(tensor.sum().item()))  # A write through .data leaves the version.

    def has_no_tensor_newer_than(self, earlier: "Reads") -> bool:
        """Whether each tensor is as `earlier` read it, or is a weight that `earlier` did not read."""
        return all(
            earlier._read[key][1] == version if key in earlier._read else isinstance(tensor, nn.Parameter)
            for key, (tensor, version) in self._read.items()
        )


def _can_sum(tensor: Tensor) -> bool:
    is_8_bit_float = tensor.is_floating_point() and tensor.itemsize == 1
    return tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested or is_8_bit_float)


def version_of(tensor: Tensor) -> int:
    """It grows with each change in place."""
    return 0 if tensor.is_inference() else tensor._version
