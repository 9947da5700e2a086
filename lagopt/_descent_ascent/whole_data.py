"""The terms' values on all the validation data, which is what "met" rests on."""

from collections.abc import Callable, Sequence
from functools import cache
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from .._batches import combine, leaves_of
from .._layout import Layout, checked_objective, measure
from .._protocols import Measurement
from .._randomness import RandomStream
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
        at_the_time = torch.stack(values).nan_to_num()
        uncounted = {
            name: at_the_time[:, where]
            for (name, where), states_rows in zip(layout.slices.items(), counted, strict=True)
            if not states_rows
        }
        if _reads_the_last_pass(statement, outputs, [output for output, _ in kept], uncounted, len(rows)):
            found = _measure_at_once(statement, outputs)
        else:
            every = kept if len(kept) == len(rows) else list(outputs.with_rows())
            found = _measure_joined(statement, every, outputs)
    whole = layout.flatten([each.value for each in found])
    return objective / sum(rows), torch.where(layout.spread(counted).bool(), totals / counts, whole)


def _reads_the_last_pass(
    statement: Statement, outputs: Outputs, kept: list[Any], values: dict[str, Tensor], batches: int
) -> bool:
    """Whether a constraint reads what the last forward pass left behind, as from a hook.

    It then gives an output another value, or fails, once the model has run on other rows. `values` holds
    what each constraint gave each of the `kept` outputs at the time.
    """

    def read(name: str, output: Any, seed: int = 0) -> Tensor:
        with RandomStream(seed, statement.device):
            found = measure(name, statement.constraints[name], output)
        return found.value.flatten().to(values[name]).nan_to_num()

    try:
        for name, then in values.items():
            unlike_the_last = int((then - then[-1]).abs().sum(1).argmax())
            # A constraint may draw at random, and then does not agree with itself either.
            now = torch.stack([read(name, kept[unlike_the_last], seed) for seed in range(5)])
            if not _agree(now[0], then[unlike_the_last], 10 * float((now - now[0]).abs().max())):
                return True
        # That shows nothing where all batches give one value, as a gap does if each holds one group.
        before = [read(name, kept[-1]) for name in values]
        outputs.of_mixed_batch(batches)
        return not all(map(_agree, before, (read(name, kept[-1]) for name in values)))
    except (RuntimeError, ValueError, IndexError):
        return True


def _agree(one: Tensor, other: Tensor, noise: float = 0.0) -> bool:
    return torch.allclose(one, other, atol=noise)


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
    except (TypeError, AttributeError, ValueError, IndexError, RuntimeError):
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
    def on_mixed_rows() -> list[tuple[Any, Any]]:
        """Each tensor and number of the first output, beside its like in that of the mixed batch."""
        mixed = outputs.of_mixed_batch(len(batches))
        pairs: list[tuple[Any, Any]] = []
        for kind in (Tensor, Real):
            ours, theirs = (
                [leaf for leaf in leaves_of(each) if isinstance(leaf, kind)] for each in (first, mixed)
            )
            if len(ours) == len(theirs):
                pairs += zip(ours, theirs, strict=True)
        return pairs

    def likes(leaf: Any) -> list[Any]:
        return [mixed for usual, mixed in on_mixed_rows() if usual is leaf]

    return combine([output for output, _ in batches], lambda leaves: _join(leaves, rows, likes), rows)


def _join(leaves: Sequence[Any], rows: list[int], likes: Callable[[Any], list[Any]]) -> Any:
    first = leaves[0]
    if isinstance(first, Real):
        if all(isinstance(leaf, Real) and leaf == first for leaf in (*leaves, *likes(first))):
            return first
    elif not isinstance(first, Tensor):
        if all(leaf is first or (isinstance(leaf, str) and leaf == first) for leaf in leaves):
            return first
    elif first.requires_grad and all(leaf.is_set_to(first) for leaf in leaves):
        return first
    elif [leaf.shape for leaf in leaves] == [(count, *first.shape[1:]) for count in rows] and (
        # With batches of one size, a layer's width can pass for the rows.
        len(set(rows)) > 1 or all(mixed.shape != first.shape for mixed in likes(first))
    ):
        return torch.cat(list(leaves))
    elif all(torch.equal(leaf, first) for leaf in (*leaves, *likes(first))):
        return first
    return _Unjoined()
