"""The terms' values on one training batch."""

from typing import NamedTuple

from torch import Tensor

from .._gradients import forgive_missing_rows
from .._layout import Layout, checked_objective, measure_all


class Reading(NamedTuple):
    """Flat over all constraints. `values` has no gradient; entries that are not `seen` sit the step out.

    `parts` are the surrogates before they were joined, each with a graph of its own. `objective_value` is
    rank 0's, and decides whether the step is finite.
    """

    objective: Tensor
    values: Tensor
    surrogates: Tensor
    seen: Tensor
    parts: list[Tensor]
    objective_value: Tensor

    def terms(self, layout: Layout) -> dict[str, Tensor]:
        """What takes part in the step, by the name that a message gives it."""
        terms = {"the objective": self.objective}
        for (name, where), part in zip(layout.slices.items(), self.parts, strict=True):
            terms[f"'{name}'"] = (part.reshape(-1) + self.values[where])[self.seen[where]]
        return terms


def read_batch(layout: Layout, objective: Tensor, output: object) -> Reading:
    objective = checked_objective(objective)
    found = measure_all(layout.constraints, output)
    parts = [each.value if each.surrogate is None else each.surrogate for each in found]
    surrogates = layout.flatten(parts)
    values = surrogates.detach()
    if any(each.surrogate is not None for each in found):
        values = layout.flatten([each.value.detach() for each in found])
    # NaN is how a plain function says "no rows": 0 / 0.
    seen = ~(values.isnan() | layout.off)
    if any(isinstance(each.rows, Tensor) or each.rows == 0 for each in found):
        seen &= layout.spread([1 if each.rows is None else each.rows for each in found]) > 0
    if not seen.all():
        for where, part in zip(layout.slices.values(), parts, strict=True):
            if not part.reshape(-1)[~seen[where]].isfinite().all():
                forgive_missing_rows(part, objective)
    return Reading(objective, values, surrogates, seen, parts, objective)
