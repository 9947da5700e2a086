"""A value whose gradients were taken already, so that several backward passes can share them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class KnownGradient(NamedTuple):
    value: Tensor
    inputs: Sequence[Tensor]
    gradients: Sequence[Tensor]

    def attached(self) -> Tensor:
        """The value, with a graph of one node."""
        value: Tensor = _Replay.apply(self, *self.inputs)  # type: ignore[no-untyped-call]
        return value


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, known: KnownGradient, *_: Tensor) -> Tensor:
        context.gradients = known.gradients
        return known.value.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(slope * each for each in context.gradients)
