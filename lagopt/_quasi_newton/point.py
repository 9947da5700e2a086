"""The terms at one point, with first derivatives on demand."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from .._layout import Layout


class Point:
    """One evaluation. It keeps its graph, so a gradient for new multipliers needs no other.

    `outputs` lists the objective and then each constraint. `enabled` is False for one that is switched off.
    """

    def __init__(self, leaf: Tensor, outputs: list[Tensor], enabled: Sequence[bool], layout: Layout) -> None:
        self._leaf = leaf
        self._outputs = outputs
        # A branch may return a constant at some points.
        self._differentiable = [
            on and output.requires_grad for on, output in zip(enabled, outputs, strict=True)
        ]
        self._layout = layout
        self.values = layout.flatten([output.detach() for output in outputs[1:]])
        self.x = leaf.detach().reshape(-1).to(self.values.dtype)
        self.objective = float(outputs[0].detach())
        self.violation = layout.violation(self.values).masked_fill(layout.off, 0.0)
        self.finite = math.isfinite(self.objective) and bool(self.violation.isfinite().all())

    @cached_property
    def objective_gradient(self) -> Tensor:
        return self._vjp({0: self.x.new_ones(())})

    @cached_property
    def jacobian(self) -> Tensor:
        """The Jacobian of the violations, with one row for each entry."""
        blocks = [self.term_jacobian(index) for index in range(1, len(self._outputs))]
        rows = torch.cat([self.x.new_zeros(0, len(self.x)), *blocks])
        return (rows * self._layout.sign[:, None]).masked_fill(self._layout.off[:, None], 0.0)

    def backward(self, weight: float, multipliers: Tensor) -> Tensor:
        """The gradient of `weight * objective + multipliers @ violation`, by one backward pass."""
        signed = multipliers * self._layout.sign
        seeds = {index: signed[where] for index, where in enumerate(self._layout.slices.values(), start=1)}
        return self._vjp({0: self.x.new_tensor(weight), **seeds} if weight else seeds)

    def term_jacobian(self, index: int) -> Tensor:
        """The Jacobian of one term's value."""
        output = self._outputs[index]
        if not self._differentiable[index]:
            return self.x.new_zeros(output.numel(), len(self.x))
        seeds = torch.eye(output.numel(), dtype=output.dtype, device=output.device)
        if len(seeds) > 4:
            try:
                (rows,) = torch.autograd.grad(
                    output,
                    self._leaf,
                    seeds.view(-1, *output.shape),
                    retain_graph=True,
                    is_grads_batched=True,
                )
                return rows.reshape(len(seeds), -1).to(self.x.dtype)
            except (RuntimeError, TypeError):
                pass  # A backward pass that leaves torch cannot be batched.
        return torch.stack([self._vjp({index: seed}) for seed in seeds])

    def non_finite_term(self) -> int | None:
        """The position of the first term whose value, or else whose gradient, is not finite."""
        values = [self._outputs[0], *(self.violation[where] for where in self._layout.slices.values())]
        for index, value in enumerate(values):
            if not value.isfinite().all():
                return index
        for index, value in enumerate(values):
            if not self._vjp({index: torch.ones_like(value)}).isfinite().all():
                return index
        return None

    def _vjp(self, seeds: dict[int, Tensor]) -> Tensor:
        """The vector-Jacobian product, with one seed vector for each of the terms at these positions."""
        outputs = {index: self._outputs[index] for index in seeds if self._differentiable[index]}
        if not outputs:
            return torch.zeros_like(self.x)
        shaped = [seeds[index].to(output.dtype).reshape(output.shape) for index, output in outputs.items()]
        (gradient,) = torch.autograd.grad(
            list(outputs.values()), self._leaf, shaped, retain_graph=True, materialize_grads=True
        )
        return gradient.to_dense().reshape(-1).to(self.x.dtype)
