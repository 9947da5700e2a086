"""The terms' values on one training batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._gradients import forgive_missing_rows
from .._layout import Layout, checked_objective, measure_all
from .._protocols import Measurement
from .batch_bias import BatchBias
from .missing_rows import forgive_where


class Reading(NamedTuple):
    """Flat over all constraints. `values` has no gradient; entries that are not `seen` sit the step out.

    `parts` are the surrogates before they were joined, each with a graph of its own. `objective_value` is
    rank 0's, and decides whether the step is finite. `found` is what the constraints returned.
    """

    objective: Tensor
    values: Tensor
    surrogates: Tensor
    seen: Tensor
    parts: list[Tensor]
    objective_value: Tensor
    found: Sequence[Measurement]

    def terms(self, layout: Layout) -> dict[str, Tensor]:
        """What takes part in the step, by the name that a message gives it."""
        terms = {"the objective": self.objective}
        for (name, where), part in zip(layout.slices.items(), self.parts, strict=True):
            terms[f"'{name}'"] = (part.reshape(-1) + self.values[where])[self.seen[where]]
        return terms


def read_batch(
    layout: Layout, objective: Tensor, output: object, bias: BatchBias | None = None, *, waits: bool = True
) -> Reading:
    """Unless it `waits` for the device, an entry of 0 / 0 may make the gradient NaN."""
    objective = checked_objective(objective)
    found = measure_all(layout.constraints, output)
    reading = _joined(layout, objective, found if bias is None else bias.corrected(found, output))
    if waits and not reading.seen.all():
        for where, part in zip(layout.slices.values(), reading.parts, strict=True):
            if not part.reshape(-1)[~reading.seen[where]].isfinite().all():
                forgive_missing_rows(part, objective)
    return reading


def read_without_waiting(layout: Layout, objective: Tensor, found: Sequence[Measurement]) -> Reading:
    """As `read_batch`, but the device alone learns which entries have no rows."""
    reading = _joined(layout, objective, found)
    if reading.surrogates.requires_grad:
        undefined = ~(reading.seen | reading.surrogates.detach().isfinite())
        forgive_where(undefined.any(), reading.surrogates, objective)
    return reading


def rows_of(layout: Layout, found: Sequence[Measurement], unstated: float) -> Tensor:
    """How many rows each entry is the mean of. A number is filled in on the device, as a copy would wait."""
    like, counts = layout.limit, (unstated if each.rows is None else each.rows for each in found)
    return layout.flatten(
        [
            rows.detach().to(like).expand(shape) if isinstance(rows, Tensor) else like.new_full(shape, rows)
            for rows, shape in zip(counts, layout.shapes.values(), strict=True)
        ]
    )


def pooled(layout: Layout, readings: Sequence[Reading], rows: Sequence[int]) -> Reading:
    """The last reading, with the mean values of all. A constraint that states no rows has its batch's."""
    total = weight = torch.zeros_like(layout.limit)
    objective = torch.zeros_like(readings[0].objective_value)
    for reading, count in zip(readings, rows, strict=True):
        own = torch.where(reading.seen, rows_of(layout, reading.found, count), 0.0)
        total, weight = total + torch.where(reading.seen, own * reading.values, 0.0), weight + own
        objective = objective + reading.objective_value.detach() * (count / sum(rows))
    return readings[-1]._replace(values=total / weight, seen=weight > 0, objective_value=objective)


def _joined(layout: Layout, objective: Tensor, found: Sequence[Measurement]) -> Reading:
    parts = [each.value if each.surrogate is None else each.surrogate for each in found]
    surrogates = layout.flatten(parts)
    values = surrogates.detach()
    if any(each.surrogate is not None for each in found):
        values = layout.flatten([each.value.detach() for each in found])
    # NaN is how a plain function says "no rows": 0 / 0.
    seen = ~(values.isnan() | layout.off)
    if any(isinstance(each.rows, Tensor) or each.rows == 0 for each in found):
        seen &= rows_of(layout, found, 1) > 0
    return Reading(objective, values, surrogates, seen, parts, objective, found)
