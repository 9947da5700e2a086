"""The terms at one point, with first derivatives on demand."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from .._layout import Layout

# Batched backward passes have an overhead, and take memory for each seed.
_FEW_ENTRIES = 8
_BATCH = 128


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

    @cached_property
    def violation(self) -> Tensor:
        return self._layout.violation(self.values).masked_fill(self._layout.off, 0.0)

    @cached_property
    def finite(self) -> bool:
        return math.isfinite(self.objective) and bool(self.violation.isfinite().all())

    @cached_property
    def objective_gradient(self) -> Tensor:
        if not self._differentiable[0]:
            return torch.zeros_like(self.x)
        return self._gradient_of(self._outputs[0]).reshape(-1).to(self.x.dtype)

    @cached_property
    def jacobian(self) -> Tensor:
        """The Jacobian of the violations, with one row for each entry."""
        rows = torch.cat([self.x.new_zeros(0, len(self.x)), *self.blocks])
        return (rows * self._layout.sign[:, None]).masked_fill(self._layout.off[:, None], 0.0)

    @cached_property
    def blocks(self) -> list[Tensor]:
        """The Jacobian of each constraint's value."""
        return [self.term_jacobian(index) for index in range(1, len(self._outputs))]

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
        if output.numel() > _FEW_ENTRIES:
            try:
                return self._batched_jacobian(output)
            except (RuntimeError, TypeError):
                pass  # A backward pass that leaves torch cannot be batched.
        if output.numel() == 1:
            return self._gradient_of(output).reshape(1, -1).to(self.x.dtype)
        with torch.enable_grad():
            flat = output.flatten()
            rows = [self._gradient_of(flat[entry]) for entry in range(len(flat))]
        return torch.stack(rows).reshape(len(rows), -1).to(self.x.dtype)

    def objective_hessian(self) -> Tensor | None:
        """None if autograd cannot differentiate the gradient. It misses any part that leaves torch."""
        try:
            (gradient,) = torch.autograd.grad(self._outputs[0], self._leaf, create_graph=True)
            return self._batched_jacobian(gradient) if gradient.requires_grad else None
        except (RuntimeError, TypeError):
            return None

    def non_finite_term(self) -> int | None:
        """The position of the first term whose value, or else whose gradient, is not finite."""
        # A sum is finite only if all its parts are, so one backward pass usually settles it.
        if self.finite and self.backward(1.0, torch.ones_like(self.values)).isfinite().all():
            return None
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
        with torch.enable_grad():
            products = [
                output.reshape(-1).dot(seeds[index].to(output.dtype).reshape(-1))
                for index, output in outputs.items()
            ]
        return self._gradient_of(products).reshape(-1).to(self.x.dtype)

    def _gradient_of(self, numbers: Tensor | list[Tensor]) -> Tensor:
        """Numbers need no seeds, whose checks cost as much as a small backward pass."""
        (gradient,) = torch.autograd.grad(numbers, self._leaf, retain_graph=True, materialize_grads=True)
        return gradient.to_dense()

    def _batched_jacobian(self, output: Tensor) -> Tensor:
        seeds = torch.eye(output.numel(), dtype=output.dtype, device=output.device)
        blocks = [
            torch.autograd.grad(output, self._leaf, batch, retain_graph=True, is_grads_batched=True)[0]
            for batch in seeds.view(-1, *output.shape).split(_BATCH)
        ]
        return torch.cat(blocks).reshape(len(seeds), -1).to(self.x.dtype)
