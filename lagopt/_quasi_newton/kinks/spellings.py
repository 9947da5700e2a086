"""The torch functions that have kinks, each written in terms of support functions.

A rule takes `support` and then the torch function's own arguments. It returns the function's values, in any
shape, or None if these arguments make no kink that it knows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .sets import Ball, Interval, Largest, LargestSingularValues, Support

Dims = int | Sequence[int] | None
Order = float | str | None
Rule = Callable[..., Tensor | None]


def spelled(*names: str) -> list[Callable[..., Any]]:
    """The functions and the tensor methods that have these names."""
    homes = torch, Tensor, torch.linalg, functional
    return [getattr(home, name) for home in homes for name in names if hasattr(home, name)]


def gathered(x: Tensor, dim: Dims) -> Tensor:
    """`x` with the dimensions `dim` joined into the last one. None means all."""
    dims = (dim,) if isinstance(dim, int) else tuple(dim or ())
    if not dims or not x.dim():
        return x.reshape(-1)
    return x.movedim(dims, tuple(range(-len(dims), 0))).flatten(-len(dims))


def _abs(support: Support, input: Tensor) -> Tensor:
    return support(Interval(-1.0, 1.0), input)


def _relu(support: Support, input: Tensor) -> Tensor:
    return support(Interval(0.0, 1.0), input)


def _leaky_relu(support: Support, input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return negative_slope * input + (1 - negative_slope) * _relu(support, input)


def _maximum(support: Support, input: Tensor, other: Tensor | float) -> Tensor:
    other = other if isinstance(other, Tensor) else input.new_tensor(other)
    return support(Largest(1), torch.stack(torch.broadcast_tensors(input, other.to(input.device)), dim=-1))


def _minimum(support: Support, input: Tensor, other: Tensor | float) -> Tensor:
    return -_maximum(support, -input, -other)


def _clamp(
    support: Support, input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    raised = input if min is None else _maximum(support, input, min)
    return raised if max is None else _minimum(support, raised, max)


def _max(
    support: Support, input: Tensor, dim: Dims | Tensor = None, keepdim: bool = False, *, other: Any = None
) -> Tensor:
    if isinstance(dim, Tensor):
        return _maximum(support, input, dim)
    if other is not None:
        return _maximum(support, input, other)
    return support(Largest(1), gathered(input, dim))


def _min(
    support: Support, input: Tensor, dim: Dims | Tensor = None, keepdim: bool = False, *, other: Any = None
) -> Tensor:
    return -_max(lambda convex, u: support(convex, -u), input, dim, other=other)


def _vector_norm(
    support: Support, x: Tensor, ord: Order = 2, dim: Dims = None, keepdim: bool = False
) -> Tensor | None:
    x = gathered(x, dim)
    if ord == 1:
        return _abs(support, x).sum(dim=-1)
    if ord == math.inf:
        return support(Largest(1), torch.cat([x, -x], dim=-1))
    return support(Ball(), x) if ord in (2, "fro", None) else None


def _matrix_norm(
    support: Support, input: Tensor, ord: Order = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False
) -> Tensor | None:
    x = input.movedim(tuple(dim), (-2, -1))
    if ord in (2, "nuc"):
        return support(LargestSingularValues(1 if ord == 2 else min(x.shape[-2:])), x)
    if ord in (1, math.inf):
        return support(Largest(1), _abs(support, x).sum(dim=-2 if ord == 1 else -1))
    return _vector_norm(support, x, 2, (-2, -1)) if ord == "fro" else None


def _linalg_norm(
    support: Support, input: Tensor, ord: Order = None, dim: Dims = None, keepdim: bool = False
) -> Tensor | None:
    dims = (dim,) if isinstance(dim, int) else dim or range(input.dim())
    if ord is not None and len(dims) == 2:
        return _matrix_norm(support, input, ord, dims)
    return _vector_norm(support, input, ord, dim)


def _norm(
    support: Support, input: Tensor, p: Order = "fro", dim: Dims = None, keepdim: bool = False
) -> Tensor | None:
    return (_linalg_norm if p == "nuc" else _vector_norm)(support, input, p, dim)


def _pairwise_distance(
    support: Support, x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor | None:
    return _vector_norm(support, x1 - x2 + eps, p, -1)


def _cdist(support: Support, x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor | None:
    return _vector_norm(support, x1[..., :, None, :] - x2[..., None, :, :], p, -1)


def _pdist(support: Support, input: Tensor, p: float = 2.0) -> Tensor | None:
    rows, columns = torch.triu_indices(len(input), len(input), 1, device=input.device)
    return _vector_norm(support, input[rows] - input[columns], p, -1)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _l1_loss(support: Support, input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(_abs(support, input - target), reduction)


def _margin_ranking_loss(
    support: Support, input1: Tensor, input2: Tensor, target: Tensor, margin: float, reduction: str
) -> Tensor:
    return _reduced(_relu(support, margin - target * (input1 - input2)), reduction)


def _hinge_embedding_loss(
    support: Support, input: Tensor, target: Tensor, margin: float, reduction: str
) -> Tensor:
    return _reduced(input * (target != -1) + _relu(support, margin - input) * (target != 1), reduction)


def _multi_margin_loss(
    support: Support, input: Tensor, target: Tensor, p: int, margin: float, reduction: str
) -> Tensor | None:
    scores, target = torch.atleast_2d(input), target.reshape(-1, 1)
    hinges = _relu(support, margin - scores.gather(1, target) + scores).scatter(1, target, 0.0)
    return _reduced(hinges.mean(dim=1), reduction) if p == 1 else None


_BY_NAME: dict[str, Rule] = {
    "abs absolute": _abs,
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "relu6": lambda support, input: _clamp(support, input, 0.0, 6.0),
    "hardtanh": lambda support, input, min_val=-1.0, max_val=1.0: _clamp(support, input, min_val, max_val),
    "clamp clip clamp_min": _clamp,
    "clamp_max": lambda support, input, max: _minimum(support, input, max),
    "maximum fmax": _maximum,
    "minimum fmin": _minimum,
    "max amax": _max,
    "min amin": _min,
    "norm": _norm,
    "vector_norm": _vector_norm,
    "matrix_norm": _matrix_norm,
    "dist": lambda support, input, other, p=2: _vector_norm(support, input - other, p),
    "hypot": lambda support, input, other: support(
        Ball(), torch.stack(torch.broadcast_tensors(input, other), dim=-1)
    ),
    "pairwise_distance": _pairwise_distance,
    "cdist": _cdist,
    "pdist": _pdist,
    "l1_loss": _l1_loss,
    "margin_ranking_loss": _margin_ranking_loss,
    "hinge_embedding_loss": _hinge_embedding_loss,
    "multi_margin_loss": _multi_margin_loss,
}
RULES = {function: rule for names, rule in _BY_NAME.items() for function in spelled(*names.split())}
RULES[torch.linalg.norm] = _linalg_norm

# Each function that works in place, with its twin that does not.
IN_PLACE = {
    function: getattr(torch, name)
    for name in ("abs", "relu", "clamp", "clip", "clamp_min", "clamp_max")
    for function in spelled(f"{name}_")
}
