"""The inner players of all terms, and their optimiser."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from .._batches import tensors_in
from .._gradients import Graph
from .._optimizers import refuse_fused_with_gaps, step_at
from .._processes import Communicator
from .._protocols import Adversary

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
        self.optimizer = make_optimizer(parameters) if parameters else None
        if self.optimizer is not None:
            refuse_fused_with_gaps(self.optimizer)

    def step(self, output: object, lr_factor: float) -> None:
        """Each takes its own number of steps down its loss, all on this output."""
        if self.optimizer is None:
            return
        for turn in range(max(adversary.steps for adversary in self._adversaries)):
            first, *rest = (each.loss(output) for each in self._adversaries if each.steps > turn)
            loss = sum(rest, first)
            if self._graph is None:
                self._graph = Graph.of(loss, after=tensors_in(output))
            # A reentrant pass runs through the model's graph too, which the next turn needs.
            self._graph.backward(loss, self._parameters, keep=self._graph.is_reentrant)
            self._communicator.average_gradients(self._parameters)
            step_at(self.optimizer, max(lr_factor, _LEAST_LR_FACTOR))
