"""What a term reads besides its argument: weights, constants, or what a forward pass left behind."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .._batches import map_tensors, tensors_in


class Reads(TorchDispatchMode):
    """Records the operands of every torch operation that come neither from `argument` nor from another.

    Attributes:
        argument: What to call the term with. Its tensors are aliases, as a hook may hold the output's own.
    """

    def __init__(self, output: object) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # The tensors are kept beside their ids, so that no other tensor can be given the same one.
        self._own: dict[int, Tensor] = {}
        self.argument = map_tensors(output, self._alias)
        self._tensors: dict[tuple[int, int], Tensor] = {}
        self._numbers: set[object] = set()

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operands = [*args, *(kwargs or {}).values()]
        if func is torch.ops.aten.lift_fresh.default:  # torch.tensor(...), which only its value tells apart
            self._numbers.add(repr(args[0].tolist()))
        else:
            self._numbers.update(each for each in operands if isinstance(each, int | float) and each == each)
            self.note(operands)
        result = func(*args, **(kwargs or {}))
        self._own.update((id(tensor), tensor) for tensor in tensors_in(result))
        return result

    def _alias(self, tensor: Tensor) -> Tensor:
        alias = tensor if tensor.requires_grad else tensor.detach()
        return self._own.setdefault(id(alias), alias)

    def note(self, read: object) -> None:
        for tensor in tensors_in(read):
            if id(tensor) not in self._own:
                self._tensors[id(tensor), version_of(tensor)] = tensor

    def same_as(self, other: "Reads") -> bool:
        """The same tensors, unchanged, and the same numbers."""
        return self._tensors.keys() == other._tensors.keys() and self._numbers == other._numbers


def version_of(tensor: Tensor) -> int:
    """It grows with each change in place."""
    return 0 if tensor.is_inference() else tensor._version
