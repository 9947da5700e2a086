"""One term over the batches of a pass: its mean if it states rows, and else what it reads."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from .._batches import SHAPE_ERRORS
from .._layout import measure, require_shape
from .._protocols import Measurement
from .kept import Concatenated, KeptOutputs
from .reads import Reads
from .variables import Variable, made_unreadable

Term = Callable[[Any], Tensor | Measurement]


class Accumulator:
    """Calls a term on each output, and then on all rows.

    Attributes:
        value: The mean over the batches so far, or else the latest batch's value.
        is_mean: Whether it has stated its rows on every batch.
        is_constant: Whether it has had one value on all calls, as a norm of the weights has.
        may_concatenate: Whether every call was observed, and none read what a forward pass left behind.
    """

    value: Tensor

    def __init__(self, name: str, term: Term, *, observed: bool) -> None:
        self.name, self.term = name, term
        self.is_mean, self.may_concatenate = True, observed
        self.is_constant, self._first_value = True, torch.zeros(0)
        self._total: Tensor | float = 0.0
        self._rows: Tensor | float = 0.0
        self._shape: torch.Size | None = None
        self._first_reads: Reads | None = None

    def add(self, output: object, kept: KeptOutputs) -> Measurement:
        """Returns this batch's value. `kept` holds the outputs before this one."""
        found = self.observed_on(output, kept) if self.may_concatenate else self.on(output)
        self.value, _, rows = found
        self.is_mean &= rows is not None
        if self.is_mean:
            weight = torch.as_tensor(rows, dtype=self.value.dtype, device=self.value.device)
            self._total = self._total + torch.where(weight > 0, weight * self.value, 0.0)
            self._rows = self._rows + weight
            self.value = self._total / self._rows
        return found

    def on(self, output: object, reads: Reads | None = None) -> Measurement:
        def call(output: object) -> Measurement:
            return measure(self.name, self.term, output)

        found = call(output) if reads is None else reads.call(call, output)
        if self._shape is None:
            self._shape, self._first_value = found.value.shape, found.value.detach().clone()
        require_shape(self.name, self._shape, found.value)
        self.is_constant = self.is_constant and torch.equal(found.value, self._first_value)
        if reads is not None:
            reads.note(found.value)
        return found._replace(
            value=found.value.detach().to(torch.promote_types(found.value.dtype, torch.float32))
        )

    def observed_on(self, output: object, kept: KeptOutputs) -> Measurement:
        found = self.on(output, reads := Reads(output))
        self._first_reads = self._first_reads or reads
        if reads.numbers != self._first_reads.numbers:
            self.may_concatenate = kept.has_all and self._numbers_on(kept.first) == self._first_reads.numbers
        return found

    def on_concatenated(self, whole: Concatenated, written: Sequence[Variable]) -> Tensor | None:
        """None if it reads a part that cannot be concatenated, or anything that a forward pass left."""
        assert self._first_reads is not None
        reads = Reads([whole.output, whole.jagged and whole.jagged.offsets])
        try:
            with whole.jagged or nullcontext():
                value = self.on(whole.output, reads).value
                if written:
                    with made_unreadable(written):
                        self.on(whole.output)
        except SHAPE_ERRORS:
            return None
        return value if reads.has_no_tensor_newer_than(self._first_reads) else None

    def _numbers_on(self, first_output: object) -> set[object] | None:
        """A number may change with the argument, as `len(output)` does, or be left by a forward pass.

        Only a call on the first output again tells which.
        """
        try:
            self.on(first_output, reads := Reads(first_output))
        except SHAPE_ERRORS:
            return None
        return reads.numbers
