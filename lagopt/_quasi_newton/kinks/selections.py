"""Kinks that are written as a choice, as in where(x > 0, x, -x) or x * (x > 0).

If the branches p and q differ by a constant multiple k of the comparison's own difference, then

    where(a > b, p, q) = q + k relu(a - b)

That is shown from how the tensors were computed, since at one point a smooth choice can look the same.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .sets import Interval, Support

_DEPTH = 6  # Expressions are followed back through this many calls.
_SIGNS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
_CASTS = ("float", "double", "to", "type_as")

# A coefficient for each expression that is not linear in others, and under None the constant.
Linear = dict[Hashable, float]


class Value(NamedTuple):
    """A tensor as it was when a call took or gave it."""

    tensor: Tensor
    version: int

    @property
    def key(self) -> tuple[int, int]:
        return id(self.tensor), self.version

    @property
    def is_current(self) -> bool:
        return _version(self.tensor) == self.version


class Call(NamedTuple):
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: tuple[Any, ...]

    @classmethod
    def of(cls, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        return cls(func, _frozen(tuple(args)), _frozen(tuple(kwargs.items())) if kwargs else ())

    @property
    def name(self) -> str:
        """Empty if it has keywords, which could change its meaning."""
        return "" if self.kwargs else getattr(self.func, "__name__", "").strip("_")


class Selections:
    """Keeps the call that gave each tensor of a term."""

    def __init__(self) -> None:
        self._calls: dict[tuple[int, int], tuple[Value, Call]] = {}

    def record(self, call: Call, result: Tensor) -> None:
        value = _frozen(result)
        self._calls.setdefault(value.key, (value, call))

    def kink(self, support: Support, call: Call) -> Tensor | None:
        """The call's values, if it is a choice with a kink."""
        match call.name, call.args:
            case "where", (first, second, q):
                mask, p = (second, first) if call.func is Tensor.where else (first, second)
            case "masked_fill", (q, mask, p):
                pass
            case "mul" | "rmul", (first, second):
                mask, p, q = (first, second, 0.0) if self._compared(first) else (second, first, 0.0)
            case _:
                return None
        if (sides := self._compared(mask)) is None:
            return None
        if not all(each.is_current for each in (*sides, p, q) if isinstance(each, Value)):
            return None
        a, b = map(_thawed, sides)
        k = _ratio(self._difference(p, q), self._difference(*sides))
        return None if k is None else _thawed(q) + k * support(Interval(0.0, 1.0), a - b)

    def _call_of(self, value: object) -> Call | None:
        found = self._calls.get(value.key) if isinstance(value, Value) else None
        return found[1] if found else None

    def _compared(self, mask: object) -> tuple[Any, ...] | None:
        """a and b, if the mask is a > b and depends on the variables."""
        call = self._call_of(mask)
        if call and call.name in _CASTS:
            call = self._call_of(call.args[0])
        if not (call and call.name in _SIGNS):
            return None
        varies = any(isinstance(each, Value) and each.tensor.requires_grad for each in call.args)
        return call.args[:: _SIGNS[call.name]] if varies else None

    def _difference(self, one: object, other: object) -> Linear:
        total: Linear = defaultdict(float)
        self._add(total, 1.0, one, _DEPTH)
        self._add(total, -1.0, other, _DEPTH)
        return {key: each for key, each in total.items() if each}

    def _add(self, total: Linear, factor: float, value: object, depth: int) -> None:
        call = self._call_of(value)
        if (number := _number(value)) is not None:
            total[None] += factor * number
        elif call and depth and (parts := _linear_parts(call)):
            for coefficient, part in parts:
                self._add(total, factor * coefficient, part, depth - 1)
        else:
            total[self._expression(value, _DEPTH)] += factor

    def _expression(self, value: Any, depth: int) -> Hashable:
        """The same for two tensors that were computed alike, as x[0] and x[0] are."""
        if isinstance(value, Value):
            call = self._call_of(value)
            if call and depth:
                return call.func, self._expression((call.args, call.kwargs), depth - 1)
            return value.key
        if isinstance(value, tuple):
            return tuple(self._expression(each, depth) for each in value)
        return repr(value) if isinstance(value, int | float | str | slice) else id(value)


def _linear_parts(call: Call) -> list[tuple[float, object]] | None:
    match call.name, call.args:
        case "neg", (x,):
            return [(-1.0, x)]
        case "add" | "radd", (x, y):
            return [(1.0, x), (1.0, y)]
        case ("sub", (x, y)) | ("rsub", (y, x)):
            return [(1.0, x), (-1.0, y)]
        case "mul" | "rmul", (x, y):
            return next(([(k, it)] for it, by in ((x, y), (y, x)) if (k := _number(by)) is not None), None)
        case "div" | "truediv", (x, y) if divisor := _number(y):
            return [(1 / divisor, x)]
    return None


def _number(value: object) -> float | None:
    """Of a number, or of a constant tensor whose entries are all alike."""
    if not isinstance(value, Value):
        return float(value) if isinstance(value, int | float) else None
    tensor = value.tensor
    if (
        tensor.requires_grad
        or tensor.is_complex()
        or tensor.is_sparse
        or not (value.is_current and tensor.numel())
    ):
        return None
    low, high = tensor.aminmax()
    return float(low) if low == high else None


def _ratio(one: Linear, other: Linear) -> float | None:
    if not one or one.keys() != other.keys():
        return None
    first, *rest = (one[key] / other[key] for key in one)
    return first if all(abs(each - first) <= 1e-12 * abs(first) for each in (first, *rest)) else None


def _frozen(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return Value(argument, _version(argument))
    if isinstance(argument, list):
        return list, *map(_frozen, argument)  # As an index, it differs from a tuple.
    return tuple(map(_frozen, argument)) if isinstance(argument, tuple) else argument


def _thawed(value: object) -> Any:
    return value.tensor if isinstance(value, Value) else value


def _version(tensor: Tensor) -> int:
    return 0 if torch.is_inference(tensor) else tensor._version
