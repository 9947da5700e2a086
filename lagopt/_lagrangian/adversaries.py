"""The inner players of all terms, and their optimiser."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._batches import SHAPE_ERRORS, tensors_in
from .._buffers import sparing_buffers
from .._gradients import Graph, reaches
from .._optimizers import refuse_fused_with_gaps, step_at
from .._processes import Communicator
from .._protocols import Adversary
from .._randomness import RandomStream

# An adversary that slowed down with the model would stop finding what the model still hides.
_LEAST_LR_FACTOR = 0.2


class Adversaries:
    def __init__(
        self,
        adversaries: Sequence[Adversary[Any]],
        parameters: list[Tensor],
        make_optimizer: Callable[[list[Tensor]], Optimizer],
        communicator: Communicator,
    ) -> None:
        self._adversaries, self._parameters, self._communicator = adversaries, parameters, communicator
        self._graph: Graph | None = None
        self._reads_only_output: bool | None = None
        self._noted: Tensor | None = None
        self.optimizer = make_optimizer(parameters) if parameters else None
        if self.optimizer is not None:
            refuse_fused_with_gaps(self.optimizer)

    def note_first(self, output: object) -> None:
        """This is the first of several outputs for a step, and the model has not been run again yet."""
        if self.optimizer is not None and self._reads_only_output is None:
            self._noted = self._losses(output)
            if any(reaches(each, self._parameters) for each in tensors_in(output)):
                self._reads_only_output = False

    def _can_go_back_to(self, first: object) -> bool:
        """Not if a loss reads an activation from a hook, or has its gradient through the model."""
        if self._reads_only_output is None and self._noted is not None:
            try:
                self._reads_only_output = torch.allclose(self._losses(first), self._noted, equal_nan=True)
            except SHAPE_ERRORS:
                self._reads_only_output = False
        return bool(self._reads_only_output)

    @torch.no_grad()
    def _losses(self, output: object) -> Tensor:
        """It leaves no trace in the random stream, or in batch statistics."""
        modules = nn.ModuleList(each for each in self._adversaries if isinstance(each, nn.Module))
        with sparing_buffers(modules, always=True), RandomStream(0, self._parameters[0].device):
            return torch.stack([each.loss(output).float().sum() for each in self._adversaries])

    def step_on(
        self,
        outputs: Sequence[tuple[object, Tensor | float | None]],
        lr_factor: float | Tensor,
        usable: Tensor | None = None,
    ) -> None:
        """Each takes its own number of steps down its loss on these outputs, which have these shares of it.

        Adversaries that read more than an output learn from the last alone.
        If `usable` is given, the device skips each step for which it is false or a gradient is not finite.
        """
        if self.optimizer is None:
            return
        if len(outputs) > 1 and not self._can_go_back_to(outputs[0][0]):
            outputs = [(outputs[-1][0], None)]
        self._noted = None
        if isinstance(lr_factor, Tensor):
            lr_factor = lr_factor.clamp(min=_LEAST_LR_FACTOR)
        else:
            lr_factor = max(lr_factor, _LEAST_LR_FACTOR)
        for turn in range(max(adversary.steps for adversary in self._adversaries)):
            earlier: list[Tensor | None] = [None] * len(self._parameters)
            for output, share in outputs:
                self._backward(output, share, turn)
                for parameter, gradient in zip(self._parameters, earlier, strict=True):
                    if gradient is not None:
                        parameter.grad = gradient if parameter.grad is None else gradient + parameter.grad
                earlier = [parameter.grad for parameter in self._parameters]
            self._communicator.average_gradients(self._parameters)
            if usable is not None:
                self._skip_unless(usable)
            step_at(self.optimizer, lr_factor)

    def _backward(self, output: object, share: Tensor | float | None, turn: int) -> None:
        first, *rest = (each.loss(output) for each in self._adversaries if each.steps > turn)
        loss = sum(rest, first) if share is None else share * sum(rest, first)
        if self._graph is None:
            self._graph = Graph.of(loss, after=tensors_in(output))
        # A reentrant pass runs through the model's graph too, which the next turn needs.
        self._graph.backward(loss, self._parameters, keep=self._graph.is_reentrant)

    def _skip_unless(self, usable: Tensor) -> None:
        assert self.optimizer is not None
        gradients = [(each, each.grad.to_dense()) for each in self._parameters if each.grad is not None]
        for _, gradient in gradients:
            usable = usable & gradient.isfinite().all()
        for parameter, gradient in gradients:
            parameter.grad = torch.where(usable, gradient, 0.0)
        if self.optimizer.defaults.get("fused"):
            # How a GradScaler tells a fused optimiser to skip. Any other takes a step with no gradient.
            vars(self.optimizer)["found_inf"] = (~usable).float()
