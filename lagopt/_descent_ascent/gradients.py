"""Gradients that are not finite: forgiving those of missing rows, and naming the term behind the rest."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

_WIDER = {torch.float16: torch.float32}


class NotFinite(Exception):
    """A step was not taken. The argument names the terms."""


def all_finite(tensors: Iterable[Tensor | None]) -> bool:
    with torch.no_grad():
        # Summed in float32 at least, where half-precision gradients have room.
        sums = [each.sum(dtype=_WIDER.get(each.dtype)) for each in tensors if each is not None]
        return math.isfinite(torch.stack(sums).sum())


def gradient_of(value: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    """The gradient of the value's sum, on those parameters that it reaches. The graph is kept."""
    if not value.requires_grad:
        return []
    found = torch.autograd.grad(value.sum(), parameters, retain_graph=True, allow_unused=True)
    return [gradient for gradient in found if gradient is not None]


def flat_gradient(value: Tensor, parameters: list[Tensor]) -> Tensor:
    """The same as one float64 vector on the CPU, with zeros where it does not reach."""
    if not value.requires_grad:
        return torch.zeros(sum(each.numel() for each in parameters), dtype=torch.float64)
    found = torch.autograd.grad(value.sum(), parameters, retain_graph=True, materialize_grads=True)
    return torch.cat([each.to_dense().flatten().cpu().double() for each in found])


def culprits(terms: Mapping[str, Tensor], parameters: list[Tensor]) -> str:
    if names := [name for name, value in terms.items() if not value.isfinite().all()]:
        return ", ".join(names)
    names = [name for name, value in terms.items() if not flat_gradient(value, parameters).isfinite().all()]
    return f"the gradient of {', '.join(names)}" if names else ""


def forgive_missing_rows(surrogate: Tensor, objective: Tensor) -> None:
    """Keep an entry of 0 / 0 from poisoning the gradient of the entries that do have rows.

    Masking the entry is not enough, as its zero gradient is divided by zero on the way back. So NaN is
    cleared where it arises, in the part of the graph that the objective does not share.
    """
    for node in _nodes(surrogate) - _nodes(objective):
        if node.next_functions:
            node.register_hook(_without_nan)


def _without_nan(inputs: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.nan_to_num(0.0, math.inf, -math.inf) for each in inputs)


def _nodes(value: Tensor) -> set[Any]:
    found: set[Any] = set()
    waiting: list[Any] = [value.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return found
