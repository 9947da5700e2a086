"""The mean of the processes' gradients."""

import torch
from torch import Tensor

from .group import Group

_NONE, _SPARSE, _DENSE = range(3)


@torch.no_grad()
def average_gradients(group: Group, parameters: list[Tensor]) -> None:
    """In one flat vector for each dtype. A parameter that has none on any process is left with none."""
    mine = bytes(_NONE if p.grad is None else _SPARSE if p.grad.is_sparse else _DENSE for p in parameters)
    forms = map(max, zip(*group.every("the gradients", mine), strict=True))
    by_type: dict[object, list[tuple[Tensor, int]]] = {}
    for parameter, form in zip(parameters, forms, strict=True):
        if form != _NONE:
            by_type.setdefault((parameter.dtype, parameter.device), []).append((parameter, form))
    for alike in by_type.values():
        dense = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p, _ in alike]
        flat = torch.cat([each.reshape(-1) for each in dense]).div_(group.count)
        group.add_up(flat)
        means = flat.split([each.numel() for each in dense])
        for (parameter, form), gradient, mean in zip(alike, dense, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))
            parameter.grad = gradient.to_sparse(1) if form == _SPARSE else gradient
