"""Sequences of differing length as one tensor: a jagged one, whose second dimension is the length."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _NoLength:
    """Stands for the length in a shape. Torch's own symbol would pass for an arbitrary number."""

    def _refuse(self, *_: object) -> Any:
        raise TypeError("Sequences of differing length have no one length to compute with.")

    __eq__ = __bool__ = __index__ = _refuse


class Jagged(TorchFunctionMode):
    """Makes jagged tensors and, while it is entered, adds common operations that torch lacks for them."""

    def __init__(self) -> None:
        super().__init__()
        # Two jagged tensors combine only if they share one tensor of offsets.
        self.offsets: dict[tuple[int, ...], Tensor] = {}

    def of(self, batches: Sequence[Tensor]) -> Tensor:
        """From tensors that are rows by length, and alike in their further dimensions."""
        lengths = tuple(batch.shape[1] for batch in batches for _ in range(len(batch)))
        offsets = torch.tensor([0, *lengths], device=batches[0].device).cumsum(0)
        values = torch.cat([batch.flatten(0, 1) for batch in batches])
        return torch.nested.nested_tensor_from_jagged(values, self.offsets.setdefault(lengths, offsets))

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if not (args and _is_jagged(args[0])):
            return func(*args, **kwargs)
        first, *rest = args
        if name == "__getitem__" and not isinstance(rest[0], Tensor):
            return self._indexed(first, rest[0])
        if name == "flatten" and not kwargs and rest[:1] in ([], [0]) and rest[1:] != [0]:
            return first.values().unsqueeze(0).flatten(*rest)
        if _ignores_rows(name, rest, kwargs):
            return func(*(each.values() if _is_jagged(each) else each for each in args), **kwargs)
        return _without_length(func(*args, **kwargs))

    def _indexed(self, tensor: Tensor, index: object) -> Any:
        """`tensor[:, ...]`, one sequence at a time."""
        if isinstance(index[0] if isinstance(index, tuple) else index, int):
            raise TypeError("One sequence does not stand for the others, as it would in len(tensor[0]).")
        if not (isinstance(index, tuple) and (index[0] is Ellipsis or index[0] == slice(None))):
            return tensor[index]  # type: ignore[index]
        sequences = tensor.unbind()
        parts = [sequence[None][index] for sequence in sequences]
        keeps_length = [part.shape[1:2] for part in parts] == [each.shape[:1] for each in sequences]
        is_dense = not keeps_length and len({part.shape for part in parts}) == 1
        return torch.cat(parts) if is_dense else self.of(parts)


def _is_jagged(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand.is_nested


def _without_length(result: Any) -> object:
    if _is_jagged(result) and not isinstance(result.shape[1], torch.SymInt):
        raise TypeError("The length must stay the second dimension: torch's sums go wrong along another.")
    if isinstance(result, tuple) and any(isinstance(each, torch.SymInt) for each in result):
        return tuple(map(_without_length, result))
    return _NoLength() if isinstance(result, torch.SymInt) else result


def _ignores_rows(name: str, rest: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether an operation gives the same if all sequences are laid end to end."""
    if name == "__getitem__":
        return bool(_is_jagged(rest[0]) and rest[0].dtype is torch.bool)
    if name in ("reshape", "view"):
        return bool(rest and (rest[0] if isinstance(rest[0], tuple | list) else rest)[0] == -1)
    if name in ("mse_loss", "l1_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"):
        return bool(kwargs.get("reduction", "mean") != "none")
    return name in ("std", "var", "norm", "median") and not rest and kwargs.get("dim") is None
