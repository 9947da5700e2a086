"""A term's value on all rows of some data. The mean of the batches' recalls is not the recall, so:

1. A term that states its `rows` on every batch is a mean, and its batches are averaged.
2. Any other term is called once, on the model's output for all rows. That output is made by concatenating
   the batches' outputs if the term reads only their rows and what is the same for every batch. Otherwise
   the model is run on all rows at once.
3. If the batches cannot be made one, the term has no value on all rows, and every batch's value counts.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._batches import NotConcatenable, as_one_batch, combine, concatenate, count_rows, has_rows, tensors_in
from .._layout import checked_objective, measure, require_shape
from .._protocols import Measurement
from .outputs import Outputs
from .reads import Reads, version_of

Term = Callable[[Any], Tensor | Measurement]


class Value(NamedTuple):
    """`low` and `high` are one and the same, unless they are the extremes of `each_batch`."""

    low: Tensor
    high: Tensor
    each_batch: bool = False


def on_all_rows(
    terms: Mapping[str, Term], outputs: Outputs, objective: Callable[[Any], Tensor] | None = None
) -> tuple[float, dict[str, Value]]:
    """The objective's mean over the rows, and each term's value."""
    with torch.set_grad_enabled(outputs.needs_grad):
        tallies = [_Tally(name, term) for name, term in terms.items()]
        total, seen = 0.0, _Pass(outputs)
        for batch in outputs.batches():
            output = outputs.of(batch)
            if objective is not None:
                total += float(checked_objective(objective(output)).detach()) * count_rows(batch)
            for tally in tallies:
                tally.add(output)
            seen.add(batch, output, keep=not all(tally.is_mean for tally in tallies))
        if not sum(seen.rows):
            raise ValueError(
                "validation= gave no batch. It must not be empty, and must start again on each pass."
            )

        values = {tally.name: tally.value() for tally in tallies}
        if len(seen.rows) > 1 and (plain := [tally for tally in tallies if not tally.is_mean]):
            whole = _on_concatenated_outputs(plain, seen)
            whole |= _on_one_batch([tally for tally in plain if tally.name not in whole], outputs)
            values |= {name: Value(value, value) for name, value in whole.items()}
        return total / sum(seen.rows), values


class _Tally:
    """One term over the batches so far."""

    def __init__(self, name: str, term: Term) -> None:
        self.name, self._term = name, term
        self.is_mean = True
        self.reads_only_its_argument = True
        self._first_reads: Reads | None = None
        self._batches = 0

    def on(self, output: object) -> Tensor:
        return self._checked(measure(self.name, self._term, output))

    def add(self, output: object) -> None:
        is_watched = not self._batches or (not self.is_mean and self.reads_only_its_argument)
        found = self.watched(output) if is_watched else measure(self.name, self._term, output)
        if not self._batches:
            self._low = self._high = _widened(found.value)
            self._total = self._rows = torch.zeros_like(self._low)
        value = self._checked(found)
        self._batches += 1
        self._low, self._high = self._low.minimum(value), self._high.maximum(value)
        if found.rows is None:
            self.is_mean = False
            self.reads_only_its_argument &= is_watched
        else:
            rows = torch.as_tensor(found.rows, dtype=value.dtype, device=value.device)
            self._total = self._total + torch.where(rows > 0, rows * value, 0.0)
            self._rows = self._rows + rows

    def watched(self, output: object) -> Measurement:
        """Call the term. What it reads beside its argument must be what it read on the first batch."""
        with (reads := Reads(output)):
            found = measure(self.name, self._term, reads.argument)
        reads.note(found.value)
        self._first_reads = self._first_reads or reads
        self.reads_only_its_argument &= reads.same_as(self._first_reads)
        return found

    def value(self) -> Value:
        if self.is_mean:
            mean = self._total / self._rows
            return Value(mean, mean)
        return Value(self._low, self._high, each_batch=self._batches > 1)

    def _checked(self, found: Measurement) -> Tensor:
        require_shape(self.name, self._low.shape, found.value)
        return _widened(found.value)


def _widened(value: Tensor) -> Tensor:
    return value.detach().to(torch.promote_types(value.dtype, torch.float32))


class _Pass:
    """What is kept of one pass over the data: the first and the last batch, and the outputs if needed."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.rows: list[int] = []
        self.ends: list[Any] = []
        self.kept: list[Any] = []
        self._versions: list[tuple[Tensor, int]] = []

    def add(self, batch: object, output: object, keep: bool) -> None:
        self.rows.append(count_rows(batch))
        self.ends[1:] = [batch]
        # A term cannot differentiate through a graph of other tensors than those that it is given.
        if keep and all(tensor.grad_fn is None for tensor in tensors_in(output)):
            self.kept.append(output)
            self._versions += [(tensor, version_of(tensor)) for tensor in tensors_in(output)]

    @property
    def has_all_outputs(self) -> bool:
        """A model may write each output over the one before."""
        unchanged = all(version_of(tensor) == version for tensor, version in self._versions)
        return unchanged and len(self.kept) == len(self.rows)


class _Unreadable:
    """Stands for a part of the outputs that cannot be concatenated. A term that reads it fails."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


_FAILURES = (TypeError, AttributeError, ValueError, IndexError, RuntimeError, AssertionError)


def _on_concatenated_outputs(tallies: Sequence[_Tally], seen: _Pass) -> dict[str, Tensor]:
    """The values of the terms for which that is the output for all rows."""
    if not seen.has_all_outputs:
        return {}
    first, *rest = seen.kept
    # Among batches of one size, a layer's width passes for the rows, and a count for a constant. So the first
    # and the last batch are also run as one, unless the model takes no other size.
    with suppress(*_FAILURES):
        pair = _as_pair(*seen.ends)
        output, rows = seen.outputs.of(pair), [seen.rows[0], count_rows(pair)]
        first = combine([first, output], lambda leaves: _if_rows(leaves, rows), rows)
        for tally in tallies:
            tally.watched(output)
    joined = concatenate([first, *rest], seen.rows, _if_constant)
    values = {}
    for tally in tallies:
        if tally.reads_only_its_argument:
            with suppress(*_FAILURES):  # It read an `_Unreadable`. Any other error comes up again later.
                values[tally.name] = tally.on(joined)
    return values


def _as_pair(first: object, last: object) -> object:
    try:
        return as_one_batch([first, last])
    except NotConcatenable:
        return as_one_batch([first, first])


def _if_rows(leaves: Sequence[Any], rows: Sequence[int]) -> Any:
    return leaves[0] if all(map(has_rows, leaves, rows)) else _if_constant(leaves)


def _if_constant(leaves: Sequence[Any]) -> Any:
    """A new tensor or a number may be a sum over the rows, even if it is equal on all batches."""
    first = leaves[0]
    is_same = all(leaf is first or (isinstance(leaf, str) and leaf == first) for leaf in leaves)
    return first if is_same and not isinstance(first, Number) else _Unreadable()


def _on_one_batch(tallies: Sequence[_Tally], outputs: Outputs) -> dict[str, Tensor]:
    """The values on the model's output for all rows at once, which takes the most memory."""
    if not tallies:
        return {}
    try:
        output = outputs.of(as_one_batch(list(outputs.batches())))
    except NotConcatenable:
        return {}
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"Constraint '{tallies[0].name}' reads more than the rows of the model's output, and the model "
            f"does not take all rows as one batch ({error}). Have the model return what it reads with the "
            "rows first, or have the constraint return Measurement(value, rows=...)."
        ) from error
    return {tally.name: tally.on(output) for tally in tallies}
