"""The objective plus the multipliers times the constraints, and the multipliers' step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._batches import map_tensors
from .._layout import Layout
from .._multiplier import Multiplier
from .._processes import Communicator
from .._ranges import Ranges
from .adversaries import Adversaries
from .batch_bias import BatchBias
from .readings import Reading, pooled, read_batch
from .rules import Rule


class StepPlan(NamedTuple):
    """What the schedule asks of one step.

    Attributes:
        tightening: How far inside each limit to train.
        lr_factor: The share of the full learning rates to use. In a captured step, a tensor on the device.
        found_inf: If given, the step never waits for the device. It sets this to 1 if it is not finite.
    """

    tightening: Tensor
    lr_factor: float | Tensor
    moves_multipliers: bool = True
    moves_adversaries: bool = True
    found_inf: Tensor | None = None


class DualUpdate:
    """Call it for the loss, take the model's step down that loss, and then call `step`.

    It never runs the model, calls `backward` on the loss, or steps the model's optimiser. The public
    `Lagrangian` pools several readings for one step, and so calls `violation_of`, `loss` and `ascend` itself.

    Attributes:
        reading: The terms' values at the last call.
        violation: Of the tightened limits at that call, and 0 for an entry that had no rows.
    """

    reading: Reading
    violation: Tensor

    def __init__(
        self,
        layout: Layout,
        multipliers: Mapping[str, Multiplier],
        rule: Rule,
        adversaries: Adversaries,
        communicator: Communicator,
        *,
        alternating: bool,
        bias: BatchBias | None = None,
    ) -> None:
        """If `alternating`, the multipliers move in the call, so that the loss has their new values."""
        self.layout, self.adversaries = layout, adversaries
        self._communicator, self._alternating, self._bias = communicator, alternating, bias
        usual_start = torch.where(layout.equality, 0.0, 1 / layout.limit.abs().clamp(min=1.0))
        for name, rate in layout.rates.items():
            usual_start[layout.slices[name]] *= rate.share_of_start
        self.ranges = Ranges.of(layout, multipliers, usual_start, Multiplier().cap)
        self.ascent = rule.start(*self.ranges, layout)
        self._output: object = None
        self._kept: list[tuple[Reading, object, int]] = []

    @property
    def multipliers(self) -> Tensor:
        return self.ascent.values

    def __call__(self, objective: Tensor, output: object, plan: StepPlan) -> Tensor:
        self._output, self._plan = output, plan
        self.reading = reading = self._read(objective, output)
        self.keep_rates()
        self.violation = self.violation_of(reading.values, reading.seen, plan.tightening)
        if self._alternating:
            self.ascend(self.violation, self.reading.seen, self._plan)
        return self.loss(reading, self.violation)

    def keep_rates(self) -> None:
        """The rates' last calls were on a training batch."""
        for rate in self.layout.rates.values():
            rate.keep()

    def violation_of(self, values: Tensor, seen: Tensor, tightening: Tensor) -> Tensor:
        return torch.where(seen, self.layout.violation(values) + tightening, 0.0)

    def loss(self, reading: Reading, violation: Tensor) -> Tensor:
        """The true violation sets each weight, and the surrogate gives the direction."""
        weights = torch.where(reading.seen, self.layout.sign * self.ascent.weights(violation), 0.0)
        return reading.objective + torch.where(reading.seen, reading.surrogates, 0.0).dot(weights)

    def ascend(self, violation: Tensor, seen: Tensor, plan: StepPlan) -> None:
        if plan.moves_multipliers:
            self.ascent.ascend(violation, seen, plan.lr_factor)

    def keep(self, rows: int, *, is_first: bool) -> None:
        """The last call was on one of several batches that make a step, and had these rows."""
        if is_first:
            self.adversaries.note_first(self._output)
        output = map_tensors(self._output, Tensor.detach) if self.adversaries.optimizer else None
        self._kept = [*(() if is_first else self._kept), (self.reading, output, rows)]

    def step(self) -> None:
        """The adversaries learn from a batch only after it was measured, so they cannot know it by heart."""
        outputs: Sequence[tuple[object, float | None]] = [(self._output, None)]
        if self._kept:
            readings, kept, rows = zip(*self._kept, strict=True)
            self.reading = reading = pooled(self.layout, readings, rows)
            self.violation = self.violation_of(reading.values, reading.seen, self._plan.tightening)
            kept = (*kept[:-1], self._output)  # The last still has its graph.
            outputs = [(output, count / sum(rows)) for output, count in zip(kept, rows, strict=True)]
        if not self._alternating:
            self.ascend(self.violation, self.reading.seen, self._plan)
        if self._plan.moves_adversaries:
            self.adversaries.step_on(outputs, self._plan.lr_factor)
        if self._bias is not None:
            self._bias.step()
        self._output, self._kept = None, []

    def release(self) -> tuple[Tensor, Tensor, Tensor]:
        """Drop the step's autograd graph. Returns its objective, values and `seen`."""
        reading = self.reading
        del self.reading
        return reading.objective_value.detach().clone(), reading.values, reading.seen

    def _read(self, objective: Tensor, output: object) -> Reading:
        """All processes use rank 0's values, so that rounding cannot make their multipliers differ."""
        reading = read_batch(self.layout, objective, output, self._bias, waits=self._plan.found_inf is None)
        shared = (reading.objective_value, reading.values, reading.seen)
        objective_value, values, seen = self._communicator.first("a reading", shared)
        return reading._replace(objective_value=objective_value, values=values, seen=seen)
