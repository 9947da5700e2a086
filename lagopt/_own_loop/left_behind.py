"""What a forward pass may have left within the constraints' reach, such as an activation from a hook."""

import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from .._evaluation.reads import version_of
from .._evaluation.variables import Variable, holders_in_reach, variables_of


class Snapshot:
    """The tensors and numbers that some terms can reach now. It keeps no tensor alive."""

    def __init__(self, terms: Iterable[object] | None = None) -> None:
        self._is_taken = terms is not None
        self._marks = {(id(holder), key): _mark(value) for holder, key, value in _figures(terms or ())}

    def changed(self, terms: Iterable[object]) -> list[Variable]:
        """The variables that have another value now. With no snapshot, every tensor may have."""
        return [
            (holder, key)
            for holder, key, value in _figures(terms)
            if (self._is_taken or not isinstance(value, int | float | np.number))
            and not _is_unchanged(value, self._marks.get((id(holder), key)))
        ]

    def replaced(self, terms: Iterable[object], sizes: Collection[int]) -> list[Variable]:
        """The variables that hold another array now, with as many rows as one of these batch `sizes`."""
        return [
            (holder, key)
            for holder, key, value in _figures(terms)
            if _is_replaced(value, self._marks.get((id(holder), key)), sizes)
        ]

    def __bool__(self) -> bool:
        return self._is_taken

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, ()  # Identities mean nothing in a copy.


def _figures(terms: Iterable[object]) -> Iterator[tuple[Any, Any, Any]]:
    for holder in holders_in_reach(terms):
        for key, value in variables_of(holder).items():
            is_tuple = isinstance(value, tuple) and any(isinstance(each, Tensor) for each in value)
            is_figure = isinstance(value, Tensor | np.ndarray | int | float | np.number)
            if is_tuple or (is_figure and not _is_weight(value)):
                yield holder, key, value


def _is_weight(value: object) -> bool:
    return isinstance(value, nn.Parameter) or (
        isinstance(value, Tensor) and value.is_leaf and value.requires_grad
    )


def _mark(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_mark(each) for each in value if isinstance(each, Tensor)]
    if isinstance(value, Tensor | np.ndarray):
        return weakref.ref(value), version_of(value) if isinstance(value, Tensor) else 0
    return value


def _is_replaced(value: Any, mark: Any, sizes: Collection[int]) -> bool:
    if isinstance(value, tuple):
        tensors = [each for each in value if isinstance(each, Tensor)]
        marks = mark if isinstance(mark, list) and len(mark) == len(tensors) else [None] * len(tensors)
        return any(_is_replaced(each, its, sizes) for each, its in zip(tensors, marks, strict=True))
    is_rows = isinstance(value, Tensor | np.ndarray) and value.ndim and value.shape[0] in sizes
    return bool(is_rows) and not (isinstance(mark, tuple) and mark[0]() is value)


def _is_unchanged(value: Any, mark: Any) -> bool:
    if isinstance(value, tuple):
        tensors = [each for each in value if isinstance(each, Tensor)]
        return isinstance(mark, list) and len(mark) == len(tensors) and all(map(_is_unchanged, tensors, mark))
    if isinstance(value, Tensor | np.ndarray):
        is_same = isinstance(mark, tuple) and mark[0]() is value and mark[1] == _mark(value)[1]
        return is_same and getattr(value, "grad_fn", None) is None
    return type(value) is type(mark) and bool(value == mark)
