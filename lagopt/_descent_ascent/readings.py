"""The terms' values on one training batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._layout import Layout, checked_objective, measure
from .._protocols import Measurement
from .._solver import ProblemSpec
from .gradients import Graph, forgive_missing_rows, reaches


class Reading(NamedTuple):
    """Flat over all constraints. `values` has no gradient; entries that are not `seen` sit the step out.

    `parts` are the surrogates before they were joined, each with a graph of its own. `level` is the
    objective's value, for deciding whether the step is finite.
    """

    objective: Tensor
    values: Tensor
    surrogates: Tensor
    seen: Tensor
    parts: list[Tensor]
    level: Tensor

    def terms(self, layout: Layout) -> dict[str, Tensor]:
        """What takes part in the step, by the name that a message gives it."""
        terms = {"the objective": self.objective}
        for (name, where), part in zip(layout.slices.items(), self.parts, strict=True):
            terms[f"'{name}'"] = (part.reshape(-1) + self.values[where])[self.seen[where]]
        return terms


def measure_all(spec: ProblemSpec, output: object) -> list[Measurement]:
    return [measure(name, constraint, output) for name, constraint in spec.constraints.items()]


def read_batch(spec: ProblemSpec, layout: Layout, output: object) -> Reading:
    objective = checked_objective(spec.objective(output))
    found = measure_all(spec, output)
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


def check_gradients(spec: ProblemSpec, layout: Layout, output: object, trained: list[Tensor]) -> Graph:
    """Name a term that the trained parameters do not reach. Returns the kind of the terms' graph."""
    terms = {"The objective": checked_objective(spec.objective(output))}
    for name, found in zip(spec.constraints, measure_all(spec, output), strict=True):
        has_rows = found.rows is None or bool(torch.as_tensor(found.rows).any())
        if has_rows and not found.value.isnan().all() and not layout.off[layout.slices[name]].all():
            terms[f"Constraint '{name}'"] = found.value if found.surrogate is None else found.surrogate
    for label, value in terms.items():
        if not reaches(value, trained):
            raise ValueError(
                f"{label} has no gradient: it is cut off from what is trained. Remove any .detach() or "
                "torch.tensor(...) in it; give a constraint that counts or compares a surrogate."
            )
    return Graph.of(*terms.values())
