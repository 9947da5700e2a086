"""A term's value on all rows of some data. The mean of the batches' recalls is not the recall, so:

1. A term that states its `rows` on every batch is a mean, and its batches are averaged.
2. Any other is called on the batches' outputs, concatenated. That value counts if the term read only rows
   of the output, and what no forward pass changes.
3. Otherwise the model is run on all rows at once.
4. If that cannot be done, the term is refused.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._batches import (
    SHAPE_ERRORS,
    NotConcatenable,
    as_one_batch,
    count_rows,
    tensors_in,
    with_each_row_twice,
)
from .._layout import checked_objective
from .accumulator import Accumulator, Term
from .kept import KeptOutputs
from .outputs import Outputs
from .provenance import ObservedForward, observe_forward


def on_all_rows(
    terms: Mapping[str, Term],
    outputs: Outputs,
    objective: Callable[[Any], Tensor] | None = None,
    means: Collection[str] = (),
) -> tuple[float, dict[str, Tensor]]:
    """The objective's mean over the rows, and each term's value.

    `means` names the terms that are expected to state their rows, and so need not be observed.
    """
    concatenates = not (outputs.needs_grad or outputs.is_one_batch)
    with torch.set_grad_enabled(outputs.needs_grad):
        accumulators = [
            Accumulator(name, term, observed=concatenates and name not in means)
            for name, term in terms.items()
        ]
        total, kept = 0.0, KeptOutputs()
        first_forward: ObservedForward | None = None
        for batch in outputs.batches():
            if first_forward is None and any(each.may_concatenate for each in accumulators):
                first_forward = observe_forward(outputs.of, batch)
                output = first_forward.output
            else:
                output = outputs.of(batch)
            if objective is not None:
                total += float(checked_objective(objective(output)).detach()) * count_rows(batch)
            for accumulator in accumulators:
                accumulator.add(output, kept)
            plain = [each for each in accumulators if not each.is_mean]
            kept.add(batch, output if any(each.may_concatenate for each in plain) else None)
        if not sum(kept.rows):
            raise ValueError(
                "validation= gave no batch. It must not be empty, and must start again on each pass."
            )

        values = {each.name: each.value for each in accumulators}
        if plain and len(kept.rows) > 1:
            values |= _plain_values(plain, kept, outputs, first_forward)
        return total / sum(kept.rows), values


def _plain_values(
    terms: Sequence[Accumulator], kept: KeptOutputs, outputs: Outputs, first: ObservedForward | None
) -> dict[str, Tensor]:
    if first and kept.is_whole and (len(set(kept.rows)) == 1 or first.takes_numbers):
        _run_another_size(terms, kept, outputs)
    values = _on_concatenated_outputs(terms, kept)
    if not (rest := [each for each in terms if each.name not in values]):
        return values
    try:
        batch = as_one_batch(list(outputs.batches()))
    except NotConcatenable:
        values |= _on_concatenated_outputs(rest, kept, first.of_weights if first else ())
        if refused := [each for each in rest if each.name not in values]:
            raise _refusal(refused[0].name, "the batches differ in more than their rows") from None
        return values
    return values | _on_one_batch(rest, batch, outputs)


def _run_another_size(terms: Sequence[Accumulator], kept: KeptOutputs, outputs: Outputs) -> None:
    """Otherwise a layer as wide as every batch would pass for rows, and an equal count for a constant."""
    try:
        batch = with_each_row_twice(kept.first_batch)
        output = outputs.of(batch)
        for term in terms:
            if term.may_concatenate:
                term.observed_on(output, kept)
    except SHAPE_ERRORS:
        if len(set(kept.rows)) == 1:
            kept.trust_no_rows()
    else:
        kept.compare_with(output, count_rows(batch))


def _on_concatenated_outputs(
    terms: Sequence[Accumulator], kept: KeptOutputs, of_weights: Collection[int] = ()
) -> dict[str, Tensor]:
    readers = [each for each in terms if each.may_concatenate]
    if not (readers and kept.is_whole):
        return {}
    whole = kept.concatenated(of_weights)
    return {each.name: value for each in readers if (value := each.on_concatenated(whole)) is not None}


def _on_one_batch(terms: Sequence[Accumulator], batch: object, outputs: Outputs) -> dict[str, Tensor]:
    try:
        output = outputs.of(batch)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise _refusal(terms[0].name, f"the model does not take them as one batch ({error})") from error
    if _has_rows_second(batch, output):
        raise _refusal(
            terms[0].name, "the batches seem to have their rows second, as without batch_first=True"
        )
    return {each.name: each.on(output).value for each in terms}


def _has_rows_second(batch: object, output: object) -> bool:
    """Whether a batch of sequences gave an output with an entry for each index of its second dimension.

    The rows must come first. This names the usual way to break that, and never lets a value through.
    """
    inputs = next(iter(tensors_in(batch)), None)
    lengths = {len(tensor) for tensor in tensors_in(output) if tensor.dim()}
    if inputs is None or inputs.dim() not in (2, 3) or len(inputs) == inputs.shape[1]:
        return False
    is_sequences = inputs.dim() == 3 or not inputs.is_floating_point()
    return is_sequences and inputs.shape[1] in lengths and len(inputs) not in lengths


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(
        f"Constraint '{name}' cannot be judged on all rows: it cannot be called on the concatenated "
        f"outputs, and {reason}. If it is a mean, return Measurement(value, rows=...). Otherwise have the "
        "model take any number of rows, and return what the constraint needs with one entry for each row, "
        "and the rows first."
    )
