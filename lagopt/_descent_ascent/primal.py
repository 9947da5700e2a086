"""The model's half of a step: its forward and backward pass, its optimiser and its scheduler."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from .._gradients import Graph
from .._lagrangian import Reading
from .._layout import Layout
from .._optimizers import adam, check_optimizer, step_at, step_scheduler
from .._processes import whole
from .._solver import ProblemSpec
from .diagnosis import culprits
from .players import Players
from .settings import Settings


class Primal:
    def __init__(
        self,
        settings: Settings,
        spec: ProblemSpec,
        layout: Layout,
        players: Players,
        forward: Callable[[object, int], object],
        graph: Graph,
    ) -> None:
        self._spec, self._layout, self._players, self._graph = spec, layout, players, graph
        self.forward, self.objective, self.parameters = forward, spec.objective, players.trained
        self._max_grad_norm = settings.max_grad_norm
        given, scheduler = settings.optimizer, settings.scheduler
        if given is None:
            self.optimizer = adam(self.parameters, settings.lr, 0.8, settings.weight_decay)
        else:
            self.optimizer = given if isinstance(given, Optimizer) else given(self.parameters)
        check_optimizer(self.optimizer, self.parameters)
        self.scheduler = scheduler if isinstance(scheduler, LRScheduler | None) else scheduler(self.optimizer)

    def backward(self, loss: Tensor, index: int, count: int) -> None:
        """On one of the `count` batches of a step."""
        # An adversary's loss may run through the model's graph again.
        keep = bool(self._players.opposed) and index == count - 1
        self._graph.backward(loss, self.parameters, keep=keep, add=index > 0)
        if index == count - 1:
            self._spec.communicator.average_gradients(self.parameters)

    def gradients(self) -> Iterator[Tensor | None]:
        return (parameter.grad for parameter in self.parameters)

    def step(self, lr_factor: float | Tensor) -> None:
        """A scheduler replaces the built-in `lr_factor`."""
        if self._max_grad_norm is not None:
            _clip([each for each in self.gradients() if each is not None], self._max_grad_norm)
        step_at(self.optimizer, lr_factor if self.scheduler is None else 1.0)
        self._players.keep_in_bounds()

    def after_step(self) -> None:
        step_scheduler(self.scheduler)

    def after_evaluation(self, objective: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(objective)

    def culprits(self, batches: Sequence[object], readings: Sequence[Reading]) -> str:
        """The terms that made a step not finite, as the process that knows most names them."""
        pairs = zip(list(map(whole, batches)), readings, strict=True)
        found = (culprits(self._spec, self._layout, self._players, *each) for each in pairs)
        mine = next(filter(None, found), "")
        names = self._spec.communicator.every("a culprit", mine)
        return max(names, key=len) or "the sum of the terms, which overflows"


def _clip(gradients: list[Tensor], most: float) -> None:
    """`clip_grad_norm_` takes no sparse gradient, and its norm overflows on those that most need clipping."""
    dense = [each.coalesce().values() if each.is_sparse else each for each in gradients]
    largest = torch.nn.utils.get_total_norm([each for each in dense if each.numel()], torch.inf).clamp(
        min=1.0
    )
    norms = [torch.linalg.vector_norm(each / largest) for each in dense]
    factor = (most / torch.nn.utils.get_total_norm(norms) / largest).clamp(max=1.0)
    for each in gradients:
        each.mul_(factor)
