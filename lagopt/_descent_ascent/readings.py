"""The terms' values: on one training batch, and on all the validation data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._layout import Layout, checked_objective, measure
from .._protocols import Measurement
from .._solver import Statement
from .batches import Outputs, combine


class Reading(NamedTuple):
    """Flat over all constraints. `values` has no gradient; entries that are not `seen` sit the step out."""

    objective: Tensor
    values: Tensor
    surrogates: Tensor
    seen: Tensor


def measure_all(statement: Statement, output: object) -> list[Measurement]:
    return [measure(name, constraint, output) for name, constraint in statement.constraints.items()]


def read_batch(statement: Statement, layout: Layout, output: object) -> Reading:
    objective = checked_objective(statement.objective(output))
    found = measure_all(statement, output)
    values = layout.flatten([each.value.detach() for each in found])
    surrogates = layout.flatten([_surrogate(each) for each in found])
    seen = ~(values.isnan() | layout.off)
    if any(isinstance(each.rows, Tensor) or each.rows == 0 for each in found):
        seen &= layout.spread([1 if each.rows is None else each.rows for each in found]) > 0
    return Reading(objective, values, surrogates, seen)


def _surrogate(found: Measurement) -> Tensor:
    surrogate = found.value if found.surrogate is None else found.surrogate
    # NaN is how a plain function says "no rows" (0 / 0), and masking it would still poison the gradient.
    # This asks the device, which a term avoids by stating its rows.
    if found.rows is None and found.value.isnan().all():
        return torch.zeros_like(surrogate)
    return surrogate


def check_gradients(statement: Statement, layout: Layout, output: object, trained: list[Tensor]) -> None:
    """Name a term that the trained parameters do not reach."""
    terms = {"The objective": checked_objective(statement.objective(output))}
    for name, found in zip(statement.constraints, measure_all(statement, output), strict=True):
        has_rows = found.rows is None or bool(torch.as_tensor(found.rows).any())
        if has_rows and not found.value.isnan().all() and not layout.off[layout.slices[name]].all():
            terms[f"Constraint '{name}'"] = found.value if found.surrogate is None else found.surrogate
    for label, value in terms.items():
        if not value.requires_grad or all(
            gradient is None
            for gradient in torch.autograd.grad(value.sum(), trained, retain_graph=True, allow_unused=True)
        ):
            raise ValueError(
                f"{label} has no gradient: it is cut off from what is trained. Remove any .detach() or "
                "torch.tensor(...) in it; give a constraint that counts or compares a surrogate."
            )


@torch.no_grad()
def read_all(statement: Statement, layout: Layout, outputs: Outputs) -> tuple[float, Tensor]:
    """The objective and the constraints' values on the whole data, not batch by batch.

    The mean of the batches' recalls is not the recall. So a constraint that does not say how many rows it
    averages is called once, on the outputs of all batches joined.
    """
    objective, rows, kept = 0.0, [], []
    totals = counts = torch.zeros_like(layout.limit)
    for output, batch_rows in outputs.with_rows():
        objective += float(checked_objective(statement.objective(output))) * batch_rows
        found = measure_all(statement, output)
        weights = layout.spread([0 if each.rows is None else each.rows for each in found])
        totals = totals + torch.where(weights > 0, weights * layout.flatten([m.value for m in found]), 0.0)
        counts = counts + weights
        rows.append(batch_rows)
        if any(each.rows is None for each in found):
            kept.append(output)
    if not rows:
        raise ValueError(
            "validation= gave no batch. It must not be empty, and must start again on each pass."
        )

    if len(rows) == 1:
        whole = [each.value for each in found]
    elif kept:
        joined = combine(kept, lambda leaves: _join(leaves, rows))
        whole = [each.value for each in measure_all(statement, joined)]
    else:
        return objective / sum(rows), totals / counts
    counted = layout.spread([float(each.rows is not None) for each in found]).bool()
    return objective / sum(rows), torch.where(counted, totals / counts, layout.flatten(whole))


def _join(leaves: Sequence[Any], rows: list[int]) -> Any:
    first = leaves[0]
    if not isinstance(first, Tensor):
        if all(leaf is first or (isinstance(leaf, str | int | float) and leaf == first) for leaf in leaves):
            return first
    elif all(leaf.is_set_to(first) for leaf in leaves) and first.requires_grad:
        return first
    elif [leaf.shape for leaf in leaves] == [(count, *first.shape[1:]) for count in rows]:
        return torch.cat(list(leaves))
    elif all(torch.equal(leaf, first) for leaf in leaves):
        return first
    elif all(leaf.dim() == 0 for leaf in leaves):
        return sum(leaf * count for leaf, count in zip(leaves, rows, strict=True)) / sum(rows)
    elif all(leaf.dim() and leaf.shape[1:] == first.shape[1:] for leaf in leaves):
        return torch.cat(list(leaves))
    raise ValueError(
        f"The model's outputs hold a {type(first).__name__} that cannot be joined across validation batches. "
        "Give validation= as one batch, or have each constraint return Measurement(value, rows=...)."
    )
