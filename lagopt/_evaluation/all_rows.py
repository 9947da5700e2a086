"""A term's value on all rows of some data. The mean of the batches' recalls is not the recall, so:

1. A term that states its `rows` on every batch is a mean, and its batches are averaged.
2. Any other is called on the batches' outputs, concatenated. That value counts if the term read only rows
   of the output, and what no forward pass writes, on the batches and on one that mixes their rows.
3. Otherwise the model is run on all rows at once.
4. If that cannot be done, the term is refused.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._batches import SHAPE_ERRORS, NotConcatenable, as_one_batch, count_rows, longest, tensors_in
from .._layout import checked_objective
from .accumulator import Accumulator, Term
from .flags import noting_flags
from .intervals import Intervals
from .kept import KeptOutputs
from .mixed import parts_that_follow_rows
from .outputs import Outputs
from .provenance import ObservedForward, observe_forward
from .variables import Variable, holders_in_reach, noting_writes


def on_all_rows(
    terms: Mapping[str, Term],
    outputs: Outputs,
    objective: Callable[[Any], Tensor] | None = None,
    means: Collection[str] = (),
    intervals: Intervals | None = None,
) -> tuple[float, dict[str, Tensor]]:
    """The objective's mean over the rows, and each term's value.

    `means` names the terms that are expected to state their rows, and so need not be observed.
    `intervals` is shown what it needs on the way.
    """
    intervals = intervals or Intervals({}, {}, None, outputs.device)
    concatenates = not (outputs.needs_grad or outputs.is_one_batch)
    with torch.set_grad_enabled(outputs.needs_grad):
        accumulators = [
            Accumulator(name, term, observed=concatenates and name not in means)
            for name, term in terms.items()
        ]
        total, kept = 0.0, KeptOutputs()
        first_forward: ObservedForward | None = None
        by_objective: list[Variable] = []
        for batch in outputs.batches():
            readers = [] if first_forward else [each.term for each in accumulators if each.may_concatenate]
            if readers:
                kept.holders = holders_in_reach(readers)
                with noting_writes(kept.holders, kept.written), noting_flags(kept.holders, kept.written):
                    first_forward = observe_forward(outputs.of, batch)
                output, kept.may_branch = first_forward.output, first_forward.may_branch
            else:
                output = outputs.of(batch)
            if objective is not None:
                with noting_writes(kept.holders if readers else (), by_objective):
                    total += float(checked_objective(objective(output)).detach()) * count_rows(batch)
            intervals.add_rates(output, longest(batch))
            for accumulator in accumulators:
                found = accumulator.add(output, kept)
                if accumulator.is_mean and not outputs.is_one_batch:
                    is_flattened = count_rows(output) != count_rows(batch)
                    intervals.add_mean(accumulator.name, found, output, is_flattened, longest(batch))
            plain = [each for each in accumulators if not each.is_mean]
            kept.add(batch, output if any(each.may_concatenate for each in plain) else None)
        if not sum(kept.rows):
            raise ValueError(
                "validation= gave no batch. It must not be empty, and must start again on each pass."
            )

        values = {each.name: each.value for each in accumulators}
        kept.written += by_objective
        whole = _AllAtOnce(outputs, objective if by_objective or len(kept.rows) == 1 else None, intervals)
        if len(kept.rows) == 1:
            intervals.of_one_batch(values, batch, output, whole.of)
        else:
            for each in accumulators:
                if each.is_mean:
                    intervals.of_mean(each.name, each.value)
            values |= _plain_values(plain, kept, whole, first_forward) if plain else {}
        return total / sum(kept.rows), values


class _AllAtOnce(NamedTuple):
    """`objective` is given if it may leave something behind that the terms read."""

    outputs: Outputs
    objective: Callable[[Any], Tensor] | None
    intervals: Intervals

    def of(self, batch: object) -> Any:
        output = self.outputs.of(batch)
        if self.objective is not None:
            self.objective(output)
        return output


def _plain_values(
    terms: Sequence[Accumulator], kept: KeptOutputs, whole: _AllAtOnce, first: ObservedForward | None
) -> dict[str, Tensor]:
    readers, intervals = [each for each in terms if each.may_concatenate], whole.intervals
    takes_any_size = True
    if first and readers and kept.is_whole:
        takes_any_size = _run_mixed_batch(readers, kept, whole.outputs, first)
    values = _on_concatenated_outputs(terms, kept, intervals)
    if not (rest := [each for each in terms if each.name not in values]):
        return values
    try:
        if not takes_any_size:
            raise _NoOneBatch("the model takes only one batch size")
        batch, output = _of_all_rows(whole)
    except _NoOneBatch as reason:
        values |= _on_concatenated_outputs(rest, kept, intervals, first.of_weights if first else ())
        if refused := [each for each in rest if each.name not in values]:
            raise _refusal(refused[0].name, str(reason)) from reason.__cause__
        return values
    measured = {each.name: each.on(output) for each in rest}
    found = {name: each.value for name, each in measured.items()}
    # A share of an event that no row has is constant too, and has a surrogate.
    varying = {
        each.name: found[each.name]
        for each in rest
        if not each.is_constant or measured[each.name].surrogate is not None
    }
    intervals.of_one_batch(varying, batch, output, whole.of)
    return values | found


def _run_mixed_batch(
    terms: Sequence[Accumulator], kept: KeptOutputs, outputs: Outputs, first: ObservedForward
) -> bool:
    """Settle which parts of the outputs are rows. False if those do not follow the size of the batch."""
    for batch in kept.sample.mixed_batches():
        try:
            # A compiled model would be compiled again for this batch.
            with noting_writes(kept.holders, kept.written), torch.compiler.set_stance("force_eager"):
                output = outputs.of(batch)
            for term in terms:
                if term.may_concatenate:
                    term.observed_on(output, kept)
        except SHAPE_ERRORS:
            continue
        rows, known_rows = count_rows(batch), set()
        is_one_size = rows == kept.rows[0]
        # In a batch of one row, replacing it changes a reduction just as it changes a row.
        if len(set(kept.rows)) == 1 and (is_one_size or kept.rows[0] > 1):
            doubtful = {
                at: it for at, it in kept.doubtful(output, rows).items() if id(it) not in first.of_weights
            }
            may_be_constant = is_one_size and not first.sums_rows
            with suppress(*SHAPE_ERRORS):
                places = parts_that_follow_rows(
                    outputs, kept.sample.last, doubtful, may_be_constant=may_be_constant
                )
                known_rows = {id(doubtful[at]) for at in places}
        kept.compare_with(output, rows, known_rows)
        return is_one_size or not known_rows
    kept.compare_with(kept.first, kept.rows[0])
    return True


def _on_concatenated_outputs(
    terms: Sequence[Accumulator], kept: KeptOutputs, intervals: Intervals, of_weights: Collection[int] = ()
) -> dict[str, Tensor]:
    readers = [each for each in terms if each.may_concatenate]
    if not (readers and kept.is_whole):
        return {}
    whole = kept.concatenated(of_weights)
    values = {}
    for each in readers:
        if (value := each.on_concatenated(whole, kept.written)) is None:
            continue
        values[each.name] = value
        intervals.of_concatenated(each.name, value, whole, kept.outputs)
    return values


class _NoOneBatch(Exception):
    """Says why the model cannot be run on all rows at once."""


def _of_all_rows(whole: _AllAtOnce) -> tuple[Any, Any]:
    try:
        batch = as_one_batch(list(whole.outputs.batches()))
    except NotConcatenable:
        raise _NoOneBatch("the batches differ in more than their rows") from None
    try:
        output = whole.of(batch)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise _NoOneBatch(f"the model does not take them as one batch ({error})") from error
    if _has_rows_second(batch, output):
        raise _NoOneBatch("the batches seem to have their rows second, as without batch_first=True")
    return batch, output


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
