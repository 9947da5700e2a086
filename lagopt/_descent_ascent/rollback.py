"""Undoing what a step has changed before it finds that its batch is not finite."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._buffers import Buffers


class Rollback:
    """The buffers, and those tensors and optimisers that move before a step's gradient is known."""

    def __init__(self, root: nn.Module, tensors: Sequence[Tensor], optimizers: Sequence[Optimizer]) -> None:
        self._buffers, self._tensors, self._optimizers = Buffers(root), tensors, optimizers
        self._values: list[Tensor] = []
        self._states: list[dict[Tensor, dict[str, Any]]] = []

    def keep(self) -> None:
        self._buffers.keep()
        self._values = [each.detach().clone() for each in self._tensors]
        self._states = [
            {key: {name: _copied(part) for name, part in state.items()} for key, state in each.state.items()}
            for each in self._optimizers
        ]

    @torch.no_grad()
    def restore(self) -> None:
        self._buffers.restore()
        for tensor, value in zip(self._tensors, self._values, strict=True):
            tensor.copy_(value)
        for optimizer, state in zip(self._optimizers, self._states, strict=True):
            optimizer.state.clear()
            optimizer.state.update(state)


def _copied(part: object) -> object:
    return part.clone() if isinstance(part, Tensor) else copy.deepcopy(part)
