"""Batches and outputs of any structure: walking, moving, counting and concatenating them."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_sequence, unpack_sequence

# What a model or a term raises on an argument of another shape or kind than it was written for.
SHAPE_ERRORS = (TypeError, AttributeError, ValueError, LookupError, RuntimeError, AssertionError)


def combine(items: Sequence[Any], on_leaves: Callable[[Sequence[Any]], Any], rows: Sequence[int] = ()) -> Any:
    """Merge objects of one structure (tuples, lists, mappings, dataclasses) leaf by leaf.

    A `PackedSequence` is a leaf, and so is a plain list or tuple with an item for each of its batch's `rows`.
    """
    first = items[0]
    merged: Any
    if isinstance(first, PackedSequence) or (rows and all(map(_lists_rows, items, rows))):
        return on_leaves(items)
    if isinstance(first, Mapping) and all(item.keys() == first.keys() for item in items):
        # A copy of any other mapping might share its contents with the user's.
        merged = copy.copy(first) if isinstance(first, dict | UserDict) else {}
        for key in first:
            merged[key] = combine([item[key] for item in items], on_leaves, rows)
        return merged
    if isinstance(first, tuple | list) and all(len(item) == len(first) for item in items):
        parts = [combine(group, on_leaves, rows) for group in zip(*items, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        merged = copy.copy(first)
        for field in dataclasses.fields(first):
            part = combine([getattr(item, field.name) for item in items], on_leaves, rows)
            object.__setattr__(merged, field.name, part)
        return merged
    return on_leaves(items)


def _lists_rows(item: Any, rows: int) -> bool:
    """A pair (x, y) is no list of rows just because its batch has two."""
    if type(item) not in (list, tuple) or len(item) != rows:
        return False
    return not any(_length(leaf) == rows for leaf in leaves_of(item))


def map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return combine([batch], lambda leaf: change(leaf[0]) if isinstance(leaf[0], Tensor) else leaf[0])


def moved(batch: Any, device: torch.device) -> Any:
    """A `PackedSequence` moves itself, since its `batch_sizes` must stay on the CPU."""
    if device.type == "cpu":
        return batch
    movable: Any = Tensor | PackedSequence
    return combine([batch], lambda leaf: leaf[0].to(device) if isinstance(leaf[0], movable) else leaf[0])


def leaves_of(batch: Any, rows: Sequence[int] = ()) -> list[Any]:
    leaves: list[Any] = []
    combine([batch], leaves.extend, rows)
    return leaves


def tensors_in(batch: Any) -> list[Tensor]:
    unpacked = (leaf if isinstance(leaf, PackedSequence) else [leaf] for leaf in leaves_of(batch))
    return [part for parts in unpacked for part in parts if isinstance(part, Tensor)]


def count_rows(batch: Any) -> int:
    """The length of the first tensor or array in a batch; else that of a list of texts; else 1."""
    lengths = (length for length in map(_length, leaves_of(batch)) if length is not None)
    is_texts = isinstance(batch, list) and all(isinstance(item, str) for item in batch)
    return next(lengths, len(batch) if is_texts else 1)


def longest(batch: Any) -> int | None:
    """The most rows that a batch can have: the length of its longest tensor, if it has any."""
    return max((len(each) for each in tensors_in(batch) if each.dim()), default=None)


def _length(leaf: object) -> int | None:
    if isinstance(leaf, PackedSequence):
        return int(leaf.batch_sizes[0])
    return len(leaf) if isinstance(leaf, Tensor | np.ndarray) and leaf.ndim else None


def has_rows(leaf: object, rows: int) -> bool:
    """Whether a leaf has one entry for each row, along its first dimension."""
    return len(leaf) == rows if type(leaf) in (list, tuple) else _length(leaf) == rows  # type: ignore[arg-type]


class NotConcatenable(Exception):
    """The batches differ in more than their rows, as in the length of their sequences."""


def concatenate(items: Sequence[Any], rows: Sequence[int], otherwise: Callable[[Sequence[Any]], Any]) -> Any:
    """One batch or output from several, which have these `rows`. Leaves with no rows go to `otherwise`."""

    def join(leaves: Sequence[Any]) -> Any:
        first = leaves[0]
        if all(map(has_rows, leaves, rows)):
            if isinstance(first, PackedSequence):
                sequences = [sequence for leaf in leaves for sequence in unpack_sequence(leaf)]
                return pack_sequence(sequences, enforce_sorted=False)
            if isinstance(first, list | tuple):
                return type(first)(item for leaf in leaves for item in leaf)
            if len({leaf.shape[1:] for leaf in leaves}) == 1:
                return torch.cat(list(leaves)) if isinstance(first, Tensor) else np.concatenate(leaves)
        return otherwise(leaves)

    return combine(items, join, rows)


def as_one_batch(batches: Sequence[Any]) -> Any:
    """Whatever has no rows must be the same in all batches. Raises `NotConcatenable` if it is not."""
    return concatenate(batches, list(map(count_rows, batches)), _shared)


def rows_at(batch: Any, index: Sequence[int] | Tensor, rows: int | None = None) -> Any:
    """A batch of these rows, in this order. `rows` is how many it has, if its first tensor does not tell."""
    count, places = count_rows(batch) if rows is None else rows, torch.as_tensor(index, device="cpu")

    def select(leaves: Sequence[Any]) -> Any:
        (leaf,) = leaves
        if not has_rows(leaf, count) or isinstance(leaf, torch.nn.Parameter):
            return leaf
        if isinstance(leaf, PackedSequence):
            sequences = unpack_sequence(leaf)
            return pack_sequence([sequences[row] for row in places.tolist()], enforce_sorted=False)
        if isinstance(leaf, Tensor):
            return leaf.index_select(0, places.to(leaf.device))
        if isinstance(leaf, np.ndarray):
            return leaf[places.numpy()]
        return type(leaf)(leaf[row] for row in places.tolist())

    return combine([batch], select, [count])


def _shared(leaves: Sequence[Any]) -> Any:
    if not are_equal(leaves):
        raise NotConcatenable
    return leaves[0]


def are_equal(leaves: Sequence[Any]) -> bool:
    """Tensors, arrays, numbers and text are compared by value, and all else by identity."""
    first = leaves[0]

    def equals_first(leaf: Any) -> bool:
        if all(isinstance(each, Tensor | np.ndarray) for each in (leaf, first)):
            return leaf.shape == first.shape and bool((leaf == first).all())
        are_plain = all(isinstance(each, str | Number) for each in (leaf, first))
        return leaf is first or (are_plain and bool(leaf == first))

    return all(map(equals_first, leaves))
