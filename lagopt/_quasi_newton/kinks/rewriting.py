"""Runs a term with each kink in it replaced by a call to `support`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .pending import SORTS, Note, Ranked, Squares, after_ranked, after_squares
from .selections import Call, Selections
from .sets import Support
from .spellings import IN_PLACE, RULES

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


class Rewriting(TorchFunctionMode):
    """The function as written always runs too. It checks the arguments, and gives the shape and any indices.

    Attributes:
        differentiates: Whether the term took a gradient itself.
    """

    def __init__(self, support: Support) -> None:
        super().__init__()
        self._support = support
        self._notes: dict[int, tuple[Tensor, int, Note]] = {}
        self._selections = Selections()
        self.differentiates = False

    def note(self, tensor: object) -> Note | None:
        """What is known of how `tensor` was computed, unless it has been changed in place since."""
        found = self._notes.get(id(tensor))
        return found[2] if found and found[0]._version == found[1] else None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        call = Call.of(func, args, kwargs or {})
        result = self._result(call, args, kwargs or {})
        if isinstance(result, Tensor):
            self._selections.record(call, result)
        return result

    def _result(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        func = call.func
        self.differentiates |= func is torch.autograd.grad
        if (func in IN_PLACE or (func in RULES and kwargs.get("inplace"))) and args[0].requires_grad:
            plain = {name: each for name, each in kwargs.items() if name != "inplace"}
            twin, copied = IN_PLACE.get(func, func), (args[0].clone(), *args[1:])
            return args[0].copy_(self.__torch_function__(twin, (), copied, plain))

        result = func(*args, **kwargs)
        place = 1 if func in (torch.linalg.svd, torch.svd, Tensor.svd) else 0
        exact = result[place] if isinstance(result, tuple) and result else result
        if not (isinstance(exact, Tensor) and exact.requires_grad and exact.numel()):
            return result
        given = {
            _NUMPY_NAMES.get(name, name): each
            for name, each in kwargs.items()
            if each is not None and name not in ("inplace", "dtype")
        }
        if (chosen := self._selections.kink(self._support, call)) is not None:
            return chosen.expand_as(exact).to(exact.dtype).contiguous()
        found = self._rewritten(func, args, given)
        if isinstance(found, Tensor):
            values = found.reshape(exact.shape).to(exact.dtype)
            return type(result)([values, *result[1:]]) if isinstance(result, tuple) else values
        if isinstance(found, Squares):
            parts = found.parts
            found = Squares(lambda: parts().reshape(*exact.shape, -1))
        if found is not None:
            self._notes[id(exact)] = exact, exact._version, found
        return result

    def _rewritten(
        self, func: Callable[..., Any], args: Sequence[Any], given: Mapping[str, Any]
    ) -> Tensor | Note | None:
        if any(isinstance(each, Tensor) and (each.is_complex() or each.is_sparse) for each in args):
            return None
        if func in SORTS:
            return _applied(SORTS[func], args, given) if args and args[0].dim() else None
        name, note = getattr(func, "__name__", ""), self.note(args[0]) if args else None
        if isinstance(note, Ranked):
            found = _applied(after_ranked, (self._support, note, name, *args), given)
            if found is not None:
                return found
        if func in RULES:
            return _applied(RULES[func], (self._support, *args), given)
        return _applied(after_squares, (self._support, self.note, name, *args), given)


def _applied(
    rule: Callable[..., Tensor | Note | None], args: Sequence[Any], given: Mapping[str, Any]
) -> Tensor | Note | None:
    return rule(*args, **given) if _takes(rule, len(args), tuple(given)) else None


@cache
def _takes(rule: Callable[..., object], count: int, names: tuple[str, ...]) -> bool:
    """A call with an argument that the rule does not know is left as written."""
    try:
        inspect.signature(rule).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True
