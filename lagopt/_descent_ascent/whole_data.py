"""The terms' values on all the validation data, which is what "met" rests on."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._batches import combine, tensors_in
from .._layout import Layout, checked_objective
from .._protocols import Measurement
from .._solver import Statement
from .outputs import Outputs
from .readings import measure_all


@torch.no_grad()
def read_all(statement: Statement, layout: Layout, outputs: Outputs) -> tuple[float, Tensor]:
    """The objective and the constraints' values on the whole data, not batch by batch.

    The mean of the batches' recalls is not the recall. So a constraint that does not say, on every batch,
    how many rows it averages is called once, on the outputs of all batches joined.
    """
    objective, rows, kept = 0.0, [], []
    totals = counts = torch.zeros_like(layout.limit)
    counted = [True] * len(layout.slices)
    for output, batch_rows in outputs.with_rows():
        objective += float(checked_objective(statement.objective(output))) * batch_rows
        found = measure_all(statement, output)
        weights = layout.spread([0 if each.rows is None else each.rows for each in found])
        totals = totals + torch.where(weights > 0, weights * layout.flatten([m.value for m in found]), 0.0)
        counts = counts + weights
        rows.append(batch_rows)
        counted = [so_far and each.rows is not None for so_far, each in zip(counted, found, strict=True)]
        if not all(counted):
            kept.append((output, batch_rows))
    if not sum(rows):
        raise ValueError(
            "validation= gave no batch. It must not be empty, and must start again on each pass."
        )
    if all(counted):
        return objective / sum(rows), totals / counts

    if len(rows) > 1:
        every = kept if len(kept) == len(rows) else list(outputs.with_rows())
        found = _measure_joined(statement, every, outputs)
    whole = layout.flatten([each.value for each in found])
    return objective / sum(rows), torch.where(layout.spread(counted).bool(), totals / counts, whole)


class _Unjoined:
    """Stands for a part of the outputs that is not a tensor of rows. A term that reads it fails."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


def _measure_joined(
    statement: Statement, batches: list[tuple[Any, int]], outputs: Outputs
) -> list[Measurement]:
    try:
        return measure_all(statement, _joined(batches, outputs))
    except (TypeError, AttributeError, ValueError, IndexError):
        pass  # A term read an unjoined part. Any other cause comes up again below.
    try:
        output = outputs.of_all_rows()
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            "A constraint reads a part of the output that cannot be joined across validation batches, "
            f"and the model does not take them as one ({error}). Put the rows first in every tensor, or have "
            "each constraint return Measurement(value, rows=...)."
        ) from error
    return measure_all(statement, output)


def _joined(batches: list[tuple[Any, int]], outputs: Outputs) -> Any:
    first, rows = batches[0][0], [count for _, count in batches]

    @cache
    def unmoved_by_rows() -> set[int]:
        try:
            pairs = list(zip(tensors_in(first), tensors_in(outputs.of_doubled_batch()), strict=True))
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return set()  # The model takes batches of one size only.
        return {id(usual) for usual, doubled in pairs if usual.shape == doubled.shape}

    return combine(
        [output for output, _ in batches], lambda leaves: _join(leaves, rows, unmoved_by_rows), rows
    )


def _join(leaves: Sequence[Any], rows: list[int], unmoved_by_rows: Callable[[], set[int]]) -> Any:
    first = leaves[0]
    if not isinstance(first, Tensor):
        if all(leaf is first or (isinstance(leaf, str | int | float) and leaf == first) for leaf in leaves):
            return first
    elif first.requires_grad and all(leaf.is_set_to(first) for leaf in leaves):
        return first
    elif all(torch.equal(leaf, first) for leaf in leaves):
        # Equal rows, or a function of the weights that happens to be as long as a batch?
        as_long = first.dim() and all(count == len(first) for count in rows)
        return torch.cat(list(leaves)) if as_long and id(first) not in unmoved_by_rows() else first
    elif all(leaf.dim() == 0 for leaf in leaves):
        return sum(leaf * count for leaf, count in zip(leaves, rows, strict=True)) / sum(rows)
    elif [leaf.shape for leaf in leaves] == [(count, *first.shape[1:]) for count in rows]:
        return torch.cat(list(leaves))
    return _Unjoined()
