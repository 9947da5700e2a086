"""A term's value on all rows of some data. The mean of the batches' recalls is not the recall, so:

1. A term that states its `rows` on every batch is a mean, and its batches are averaged.
2. Any other term is called once, on the model's output for all rows. That output is made by concatenating
   the batches' outputs if the term reads only their rows and what no forward pass changes. Otherwise the
   model is run on all rows at once.
3. If neither can be done, the term is refused.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor

from .._batches import SHAPE_ERRORS, NotConcatenable, as_one_batch, count_rows, tensors_in
from .._layout import checked_objective, measure, require_shape
from .._protocols import Measurement
from .._randomness import RandomStream
from .kept import KeptOutputs, Ragged
from .outputs import Outputs
from .reads import Reads

Term = Callable[[Any], Tensor | Measurement]


def on_all_rows(
    terms: Mapping[str, Term], outputs: Outputs, objective: Callable[[Any], Tensor] | None = None
) -> tuple[float, dict[str, Tensor]]:
    """The objective's mean over the rows, and each term's value."""
    with torch.set_grad_enabled(outputs.needs_grad):
        accumulators = [_Accumulator(name, term) for name, term in terms.items()]
        total, kept = 0.0, KeptOutputs(outputs)
        for batch in outputs.batches():
            output = outputs.of(batch)
            if objective is not None:
                total += float(checked_objective(objective(output)).detach()) * count_rows(batch)
            for accumulator in accumulators:
                accumulator.add(output)
            plain = [each for each in accumulators if not each.is_mean]
            kept.add(batch, output if plain else None)
            for accumulator in plain:
                accumulator.watch(kept.first)
        if not sum(kept.rows):
            raise ValueError(
                "validation= gave no batch. It must not be empty, and must start again on each pass."
            )

        values = {each.name: each.value for each in accumulators}
        if plain and len(kept.rows) > 1:
            values |= _plain_values(plain, kept, outputs)
        return total / sum(kept.rows), values


class _Accumulator:
    """One term over the batches so far. `value` is the mean, or else the latest batch's."""

    def __init__(self, name: str, term: Term) -> None:
        self.name, self._term = name, term
        self.is_mean = self.reads_only_its_argument = True
        self._total: Tensor | float = 0.0
        self._rows: Tensor | float = 0.0
        self._shape: torch.Size | None = None
        self._first_reads: Reads | None = None

    def on(self, output: object) -> Measurement:
        found = measure(self.name, self._term, output)
        self._shape = found.value.shape if self._shape is None else self._shape
        require_shape(self.name, self._shape, found.value)
        return found._replace(
            value=found.value.detach().to(torch.promote_types(found.value.dtype, torch.float32))
        )

    def add(self, output: object) -> None:
        self.value, _, rows = self.on(output)
        self.is_mean &= rows is not None
        if self.is_mean:
            weight = torch.as_tensor(rows, dtype=self.value.dtype, device=self.value.device)
            self._total = self._total + torch.where(weight > 0, weight * self.value, 0.0)
            self._rows = self._rows + weight
            self.value = self._total / self._rows

    def watch(self, first_output: object) -> None:
        """On the same argument, the term must read the same things after every forward pass."""
        if self.reads_only_its_argument:
            self.reads_only_its_argument = False
            with suppress(Exception):  # Not every term can be watched, and then nothing is known of it.
                # A compiled function that meets the watch would give up compiling for good.
                with torch.compiler.set_stance("force_eager"), (reads := Reads(first_output)):
                    found = measure(self.name, self._term, reads.argument)
                reads.note(found.value)
                self._first_reads = self._first_reads or reads
                self.reads_only_its_argument = reads.same_as(self._first_reads)

    def differs_when_jagged(self, first_output: object, ragged: Ragged) -> bool:
        """Whether the term's value on the first batch changes beyond rounding if it is made jagged."""

        def on(output: object) -> Tensor:
            with RandomStream(0, self.value.device):
                return self.on(output).value

        with suppress(*SHAPE_ERRORS):
            dense = on(first_output)
            with ragged.operations:
                jagged = on(ragged.first)
            if not torch.allclose(jagged, dense, rtol=0.02, atol=1e-5, equal_nan=True):
                # A term with a generator of its own differs from itself too.
                return torch.allclose(on(first_output), dense, rtol=0, atol=0, equal_nan=True)
        return False


def _plain_values(
    accumulators: Sequence[_Accumulator], kept: KeptOutputs, outputs: Outputs
) -> dict[str, Tensor]:
    kept.run_first_and_last_as_one()
    for accumulator in accumulators:
        accumulator.watch(kept.first)
    values = _on_concatenated_outputs(accumulators, kept, trusts_equal=False)
    if not (rest := [each for each in accumulators if each.name not in values]):
        return values
    try:
        batch = as_one_batch(list(outputs.batches()))
    except NotConcatenable:
        # A figure that is equal on all batches, the doubled one included, must be one of the weights.
        values |= _on_concatenated_outputs(rest, kept, trusts_equal=True)
        if refused := [each for each in rest if each.name not in values]:
            raise _refusal(refused[0].name, "the batches differ in more than their rows") from None
        return values
    try:
        output = outputs.of(batch)
    except (RuntimeError, ValueError) as error:
        raise _refusal(rest[0].name, f"the model does not take them as one batch ({error})") from error
    if _has_rows_second(batch, output):
        raise _refusal(
            rest[0].name, "the batches seem to have their rows second, as without batch_first=True"
        )
    return values | {each.name: each.on(output).value for each in rest}


def _on_concatenated_outputs(
    accumulators: Sequence[_Accumulator], kept: KeptOutputs, *, trusts_equal: bool
) -> dict[str, Tensor]:
    values = {}
    if kept.is_whole and (readers := [each for each in accumulators if each.reads_only_its_argument]):
        output, ragged = kept.concatenated(trusts_equal=trusts_equal)
        for accumulator in readers:
            if ragged is None or not accumulator.differs_when_jagged(kept.first, ragged):
                # It fails if it reads a part that cannot be concatenated.
                with suppress(*SHAPE_ERRORS), ragged.operations if ragged else nullcontext():
                    values[accumulator.name] = accumulator.on(output).value
    return values


def _has_rows_second(batch: object, output: object) -> bool:
    """Whether a batch of sequences gave an output with an entry for each index of its second dimension."""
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
        "model return what it needs with one entry for each row, and the rows first."
    )
