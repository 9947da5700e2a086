"""One step of the game: the multipliers go up, the model goes down, the adversaries answer."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from .._batches import tensors_in
from .._checkpoint import CheckpointMismatch
from .._layout import Layout
from .._multiplier import Multiplier
from .._processes import Forward
from .._ranges import Ranges
from .._solver import ProblemSpec
from .diagnosis import culprits
from .gradients import Graph, all_finite
from .optimizers import (
    adam,
    check_optimizer,
    load_optimizer,
    optimizer_state,
    refuse_fused_with_gaps,
    step_at,
    step_scheduler,
)
from .players import Players
from .readings import Reading, read_batch
from .settings import Settings

# An adversary that slowed down with the model would stop finding what the model still hides.
_LEAST_ADVERSARY_PACE = 0.2


class NotFinite(Exception):
    """A step was not taken. The argument names the terms."""


class Stepper:
    def __init__(
        self,
        settings: Settings,
        spec: ProblemSpec,
        layout: Layout,
        players: Players,
        forward: Forward,
        graph: Graph,
    ) -> None:
        self._settings, self._spec, self._layout, self._players = settings, spec, layout, players
        self._forward, self._graph, self._communicator = forward, graph, spec.communicator
        usual_start = torch.where(layout.equality, 0.0, 1 / layout.limit.abs().clamp(min=1.0))
        ranges = Ranges.of(layout, spec.multipliers, usual_start, Multiplier().cap)
        self.ascent = settings.rule.start(*ranges, layout)
        given = settings.optimizer
        if given is None:
            self.optimizer = adam(players.trained, settings.lr, 0.8, settings.weight_decay)
        else:
            self.optimizer = given if isinstance(given, Optimizer) else given(players.trained)
        check_optimizer(self.optimizer, players.trained)
        scheduler = settings.scheduler
        self.scheduler = scheduler if isinstance(scheduler, LRScheduler | None) else scheduler(self.optimizer)
        self.adversary_optimizer = None
        if players.opposed:
            make = settings.adversary_optimizer
            self.adversary_optimizer = (
                make(players.opposed) if make else adam(players.opposed, settings.adversary_lr, 0.5)
            )
            refuse_fused_with_gaps(self.adversary_optimizer)

    def step(self, batch: object, number: int, inset: Tensor, pace: float) -> Reading:
        """Train on one batch, `inset` inside the limits, at the share `pace` of the full step size."""
        self._players.resume_training()
        self._batch = batch
        moves_multipliers = (number + 1) % self._settings.primal_steps == 0
        if self._settings.order == "extragradient":
            self._look_ahead(self._forward(batch, 2 * number + 1), inset, pace, moves_multipliers)
        output = self._forward(batch, 2 * number)
        reading = self._read(output)
        self._move(reading, inset, pace, moves_multipliers)
        self._answer(output, pace)
        step_scheduler(self.scheduler)
        return reading

    def after_check(self, objective: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(objective)

    def state_dict(self) -> dict[str, Any]:
        return {
            "kinds": self._kinds(),
            "optimizers": [optimizer_state(each) for each in self._optimizers()],
            "scheduler": None if self.scheduler is None else self.scheduler.state_dict(),
            "ascent": [self.ascent.values, *(tensor.detach() for tensor in self.ascent.memory())],
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["kinds"] != self._kinds():
            raise CheckpointMismatch("the optimisers or the scheduler")
        for optimizer, saved in zip(self._optimizers(), state["optimizers"], strict=True):
            load_optimizer(optimizer, saved)
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        for tensor, saved in zip([self.ascent.values, *self.ascent.memory()], state["ascent"], strict=True):
            tensor.copy_(saved)

    def _optimizers(self) -> list[Optimizer]:
        return [each for each in (self.optimizer, self.ascent.optimizer, self.adversary_optimizer) if each]

    def _kinds(self) -> list[str]:
        return [type(each).__name__ for each in (*self._optimizers(), self.scheduler)]

    def _read(self, output: object) -> Reading:
        """All processes go by rank 0's values, so that rounding cannot part their multipliers."""
        reading = read_batch(self._spec, self._layout, output)
        level, values, seen = self._communicator.first(
            "a reading", (reading.level, reading.values, reading.seen)
        )
        return Reading(reading.objective, values, reading.surrogates, seen, reading.parts, level)

    def _move(self, reading: Reading, inset: Tensor, pace: float, moves_multipliers: bool) -> None:
        violation = torch.where(reading.seen, self._layout.violation(reading.values) + inset, 0.0)
        if moves_multipliers and self._settings.order == "alternating":
            self.ascent.ascend(violation, reading.seen, pace)

        # The true violation sets the price, and the surrogate gives the direction.
        weights = torch.where(reading.seen, self._layout.sign * self.ascent.prices(violation), 0.0)
        trained = self._players.trained
        # An adversary's loss may run through the model's graph again.
        self._backward(
            reading.objective + reading.surrogates.dot(weights), trained, bool(self._players.opposed)
        )
        if not all_finite([reading.level, violation, *(parameter.grad for parameter in trained)]):
            mine = culprits(self._spec, self._layout, self._players, self._batch, reading)
            names = self._communicator.every("a culprit", mine)
            self._return_from_look_ahead()
            raise NotFinite(max(names, key=len) or "the sum of the terms, which overflows")
        self._return_from_look_ahead()
        step_at(self.optimizer, pace if self.scheduler is None else 1.0)
        self._players.keep_in_bounds()

        if moves_multipliers and self._settings.order != "alternating":
            self.ascent.ascend(violation, reading.seen, pace)

    def _answer(self, output: object, pace: float) -> None:
        """The adversaries learn from a batch only after it was measured, so they cannot know it by heart."""
        if self.adversary_optimizer is None:
            return
        adversaries = self._players.adversaries
        for turn in range(max(adversary.steps for adversary in adversaries)):
            first, *rest = (adversary.loss(output) for adversary in adversaries if adversary.steps > turn)
            loss = sum(rest, first)
            if self._adversaries_graph is None:
                self._adversaries_graph = Graph.of(loss, after=tensors_in(output))
            self._adversaries_graph.backward(
                loss, self._players.opposed, self._adversaries_graph.is_reentrant
            )
            self._communicator.average_gradients(self._players.opposed)
            step_at(self.adversary_optimizer, max(pace, _LEAST_ADVERSARY_PACE))

    _adversaries_graph: Graph | None = None
    _origin: list[Tensor] | None = None

    def _look_ahead(self, output: object, inset: Tensor, pace: float, moves_multipliers: bool) -> None:
        """Extragradient: take a trial step, so that the real one uses the gradients found there."""
        origin = [tensor.detach().clone() for tensor in (*self._players.trained, self.ascent.position)]
        self._move(self._read(output), inset, pace, moves_multipliers)
        self._origin = origin

    @torch.no_grad()
    def _return_from_look_ahead(self) -> None:
        if self._origin is not None:
            for tensor, saved in zip(
                (*self._players.trained, self.ascent.position), self._origin, strict=True
            ):
                tensor.copy_(saved)
            self._origin = None

    def _backward(self, loss: Tensor, parameters: list[Tensor], keep_graph: bool = False) -> None:
        """Leave the gradient on these parameters and on no others, which keeps the two sides apart."""
        self._graph.backward(loss, parameters, keep_graph)
        self._communicator.average_gradients(parameters)
