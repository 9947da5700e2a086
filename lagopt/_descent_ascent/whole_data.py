"""The terms' values on all the validation data, which is what "met" rests on."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._batches import combine, tensors_in
from .._layout import Layout, checked_objective, measure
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
    objective, rows, kept, values = 0.0, [], [], []
    totals = counts = torch.zeros_like(layout.limit)
    counted = [True] * len(layout.slices)
    for output, batch_rows in outputs.with_rows():
        objective += float(checked_objective(statement.objective(output))) * batch_rows
        found = measure_all(statement, output)
        weights = layout.spread([0 if each.rows is None else each.rows for each in found])
        flat = layout.flatten([each.value for each in found])
        totals = totals + torch.where(weights > 0, weights * flat, 0.0)
        counts = counts + weights
        rows.append(batch_rows)
        counted = [so_far and each.rows is not None for so_far, each in zip(counted, found, strict=True)]
        if not all(counted):
            kept.append((output, batch_rows))
            values.append(flat)
    if not sum(rows):
        raise ValueError(
            "validation= gave no batch. It must not be empty, and must start again on each pass."
        )
    if all(counted):
        return objective / sum(rows), totals / counts

    if len(rows) > 1:
        if _reads_the_last_pass(statement, layout, [output for output, _ in kept], values, counted):
            found = _measure_at_once(statement, outputs)
        else:
            every = kept if len(kept) == len(rows) else list(outputs.with_rows())
            found = _measure_joined(statement, every, outputs)
    whole = layout.flatten([each.value for each in found])
    return objective / sum(rows), torch.where(layout.spread(counted).bool(), totals / counts, whole)


def _reads_the_last_pass(
    statement: Statement, layout: Layout, outputs: list[Any], values: list[Tensor], counted: list[bool]
) -> bool:
    """Whether a constraint reads what the last forward pass left behind, as from a hook.

    It then no longer gives an earlier output the value that it gave at the time. Each constraint is asked
    about the batch least like the last. One that draws at random does not agree with itself either way.
    """
    for (name, where), states_rows in zip(layout.slices.items(), counted, strict=True):
        then = torch.stack(values)[:, where].nan_to_num()
        unlike = (then - then[-1]).abs().sum(1)
        if states_rows or not unlike.any():
            continue
        batch = int(unlike.argmax())
        now, again = (
            measure(name, statement.constraints[name], outputs[batch]).value.flatten().to(then).nan_to_num()
            for _ in range(2)
        )
        if torch.allclose(now, again, atol=0) and not torch.allclose(now, then[batch], atol=0):
            return True
    return False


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
    return _measure_at_once(statement, outputs)


def _measure_at_once(statement: Statement, outputs: Outputs) -> list[Measurement]:
    try:
        output = outputs.of_all_rows()
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            "A constraint reads something that cannot be joined across validation batches, and the model "
            f"does not take them as one ({error}). Have the model return it with the rows first, or have "
            "each constraint return Measurement(value, rows=...)."
        ) from error
    return measure_all(statement, output)


def _joined(batches: list[tuple[Any, int]], outputs: Outputs) -> Any:
    first, rows = batches[0][0], [count for _, count in batches]

    @cache
    def on_twice_the_rows() -> dict[int, Tensor]:
        """By the ids of the first output's tensors."""
        try:
            pairs = list(zip(tensors_in(first), tensors_in(outputs.of_doubled_batch()), strict=True))
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return {}  # The model takes batches of one size only.
        return {id(usual): doubled for usual, doubled in pairs}

    return combine(
        [output for output, _ in batches], lambda leaves: _join(leaves, rows, on_twice_the_rows), rows
    )


def _join(leaves: Sequence[Any], rows: list[int], doubled: Callable[[], dict[int, Tensor]]) -> Any:
    first = leaves[0]
    if not isinstance(first, Tensor):
        if all(leaf is first or (isinstance(leaf, str | int | float) and leaf == first) for leaf in leaves):
            return first
    elif first.requires_grad and all(leaf.is_set_to(first) for leaf in leaves):
        return first
    elif [leaf.shape for leaf in leaves] == [(count, *first.shape[1:]) for count in rows] and (
        # With batches of one size, a layer's width can pass for the rows.
        len(set(rows)) > 1 or id(first) not in doubled() or doubled()[id(first)].shape != first.shape
    ):
        return torch.cat(list(leaves))
    elif all(torch.equal(leaf, first) for leaf in (*leaves, doubled().get(id(first), first))):
        return first
    return _Unjoined()
