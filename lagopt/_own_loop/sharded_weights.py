"""Constraints on weights that FSDP has sharded. Reading those is a collective, which all ranks must join."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._batches import SHAPE_ERRORS, map_tensors, tensors_in
from .._evaluation.observer import Observer
from .._evaluation.variables import Unreadable
from .._gradients import graph_nodes, is_sharded, unsharded
from .._layout import measure
from .._processes import Communicator
from .._protocols import Constraint, Measurement
from .._randomness import RandomStream
from .in_step import sharded_modules

# On a sharded sum or norm, these would give one rank's part of it.
_READ_NUMBERS = (Tensor.item, Tensor.__float__, Tensor.__int__, Tensor.__bool__)


class NeedsAllRanks(Exception):
    """An operation reads a sharded tensor, or is a collective."""


class OnOneRank(Observer):
    """Raises `NeedsAllRanks` before an operation that could wait for the others."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if "c10d" in getattr(func, "namespace", "") or any(map(is_sharded, tensors_in([list(args), kwargs]))):
            raise NeedsAllRanks
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def on_sharded_weights(
    constraints: Mapping[str, Constraint[Any]], output: object, ranks: Communicator
) -> list[str]:
    """The constraints that no rank can measure alone."""
    if ranks.count == 1 and not sharded_modules():
        return []
    tensors = tensors_in(output)
    if any(map(is_sharded, tensors)):
        raise ValueError("The output holds a sharded tensor. Let the constraint read the weights itself.")
    found = []
    for name, constraint in constraints.items():
        try:
            with RandomStream(0, tensors[0].device if tensors else ranks.device), _no_local_parts(name):
                OnOneRank().call(partial(measure, name, constraint), output)
        except NeedsAllRanks:
            found.append(name)
    return found


class OfWeights:
    """Such a constraint, for all ranks to call together. They have different rows, so it is given none."""

    def __init__(self, name: str, constraint: Constraint[Any]) -> None:
        self._name, self._constraint = name, constraint

    def __call__(self, _: object) -> Measurement:
        with _no_local_parts(self._name), _WholeWhereMixed():
            try:
                return measure(self._name, self._constraint, Unreadable())
            except SHAPE_ERRORS as error:
                raise ValueError(
                    f"Constraint '{self._name}' reads sharded weights, and cannot be computed from the "
                    "weights alone. State a limit on the weights apart from one on the rows, and run any "
                    "sharded network outside it."
                ) from error

    def shard_gradients(self) -> None:
        """FSDP adds its shard to the gradient that a weight has, and that of a sum would be a whole one."""
        found = self(None)
        for node in graph_nodes(found.value if found.surrogate is None else found.surrogate):
            weight: Any = getattr(node, "variable", None)
            if is_sharded(weight):
                weight.register_hook(methodcaller("redistribute", placements=weight.placements))


class _WholeWhereMixed(TorchFunctionMode):
    """The root's weights stay whole after forward. torch cannot differentiate their sum with sharded ones."""

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operands: Any = [list(args), kwargs or {}]
        if func in _READ_NUMBERS or len(set(map(is_sharded, tensors_in(operands)))) > 1:
            operands = map_tensors(operands, unsharded)
        return func(*operands[0], **operands[1])


@contextmanager
def _no_local_parts(name: str) -> Iterator[None]:
    """`to_local` is no torch operation, so no mode sees it. torch's own calls of it are in order."""
    if (tensors := sys.modules.get("torch.distributed.tensor")) is None:
        yield
        return
    to_local, is_misread = tensors.DTensor.to_local, False

    def watched(tensor: Any, **options: Any) -> Any:
        nonlocal is_misread
        by_torch = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        is_misread |= not by_torch and not all(each.is_replicate() for each in tensor.placements)
        return to_local(tensor, **options)

    tensors.DTensor.to_local = watched
    try:
        yield
    finally:
        tensors.DTensor.to_local = to_local
    if is_misread:
        raise ValueError(
            f"Constraint '{name}' calls to_local(), which gives one rank's part of the weights. "
            "Leave it out, or call full_tensor()."
        )
