"""Backward passes that work on any graph, and what to do about gradients that are not finite.

A compiled graph can be run backward only once. Reentrant checkpointing hides parameters from the graph, and
works only with a plain `backward()`.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_WIDER = {torch.float16: torch.float32}


class Graph(NamedTuple):
    """What a backward pass must allow for."""

    is_compiled: bool
    is_reentrant: bool

    @classmethod
    def of(cls, *values: Tensor, after: Iterable[Tensor] = ()) -> "Graph":
        """That of these values, less the part that made the tensors `after` which it begins."""
        kinds = {node.name() for node in graph_nodes(*values) - graph_nodes(*after)}
        return cls("CompiledFunctionBackward" in kinds, "CheckpointFunctionBackward" in kinds)

    def backward(self, loss: Tensor, parameters: list[Tensor], keep: bool = False, add: bool = False) -> None:
        """Replace these parameters' gradients, or `add` to them. The graph is kept, if asked and possible."""
        for parameter in () if add else parameters:
            parameter.grad = None
        inputs = None if self.is_reentrant else parameters
        loss.backward(inputs=inputs, retain_graph=keep and not self.is_compiled)


def is_sharded(tensor: object) -> bool:
    """Whether it is a DTensor, whose module is slow to import."""
    return isinstance(tensor, Tensor) and hasattr(tensor, "full_tensor")


def unsharded(tensor: Any) -> Any:
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def reaches(value: Tensor, parameters: Iterable[Tensor]) -> bool:
    """Whether `value` has a gradient in any of the parameters."""
    leaves = [value, *(getattr(node, "variable", None) for node in graph_nodes(value))]
    return not set(map(id, leaves)).isdisjoint(map(id, parameters)) or Graph.of(value).is_reentrant


def flat_gradient(value: Tensor, parameters: list[Tensor]) -> Tensor:
    """Of the value's sum, as one float64 vector on the CPU. It uses up the graph."""
    for parameter in parameters:
        parameter.grad = None
    if value.requires_grad:
        Graph.of(value).backward(value.sum(), parameters)
    found = [torch.zeros_like(each) if each.grad is None else each.grad.to_dense() for each in parameters]
    return torch.cat([each.flatten().cpu().double() for each in found])


def all_finite(tensors: Iterable[Tensor | None]) -> bool:
    with torch.no_grad():
        dense = (each.coalesce().values() if each.is_sparse else each for each in tensors if each is not None)
        # Summed in float32 at least, where half-precision gradients have room.
        return math.isfinite(torch.stack([each.sum(dtype=_WIDER.get(each.dtype)) for each in dense]).sum())


@torch.no_grad()
def flag_unless_finite(flag: Tensor, tensors: Iterable[Tensor | None]) -> None:
    """Set `flag` to 1 where `all_finite` would fail or the norm overflows, with no wait and few launches."""
    norm = torch.nn.utils.get_total_norm([each.to_dense() for each in tensors if each is not None])
    flag.masked_fill_(~(norm < math.inf), 1.0)


def forgive_missing_rows(surrogate: Tensor, objective: Tensor) -> None:
    """Keep an entry of 0 / 0 from poisoning the gradient of the entries that do have rows.

    Masking the entry is not enough, as its zero gradient is divided by zero on the way back. So NaN is
    cleared where it arises, in the part of the graph that the objective does not share.
    """
    for node in graph_nodes(surrogate) - graph_nodes(objective):
        if node.next_functions:
            node.register_hook(_without_nan)


def _without_nan(inputs: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.nan_to_num(0.0, math.inf, -math.inf) for each in inputs)


def graph_nodes(*values: Tensor) -> set[Any]:
    found: set[Any] = set()
    waiting: list[Any] = [value.grad_fn for value in values]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return found
