"""Room for chance: an interval for each constraint that depends on the rows, from one pass over them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from .._batches import SHAPE_ERRORS, count_rows, has_rows, leaves_of, rows_at, tensors_in
from .._layout import measure
from .._protocols import Estimate, Measurement
from .._randomness import RandomStream
from .._rates import Pieces, Totals, estimate_of, merged, totals_of
from .._solution import on_cpu
from .accumulator import Term
from .kept import Concatenated
from .provenance import observe_forward
from .sampling_error import MeanError, are_alike, bootstrap, of_unseen_events, resamples, rows_that_count
from .variables import unreadable_except

CONFIDENCE = 0.95
_MANY, _FEW = 100, 20  # resamples; few where they run the model, or copy a large output
_LARGE = 2**20


def checked_confidence(confidence: object) -> float | None:
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 < float(confidence) < 1):
        raise ValueError(f"confidence must be between 0.5 and 1, such as 0.95, or None, not {confidence!r}.")
    return None if confidence is None else float(confidence)


def too_few_rows(name: str) -> ValueError:
    return ValueError(
        f"Constraint '{name}' is judged on a single row, which cannot show how it varies on new ones. Give "
        "more held-out rows, as the first dimension, or pass confidence=None to judge the value alone. A "
        "batch counts as one row unless it is a tensor, or a tuple, dict or dataclass of them."
    )


class Intervals:
    """A rate has bounds from its counts, a mean has its standard error, and all else is resampled.

    Attributes:
        found: For each rate, and each of the `terms` that turned out to depend on the rows.
        totals: Each rate's sums over the outputs so far.
        errors: The same for each mean.
    """

    def __init__(
        self,
        terms: Mapping[str, Term],
        rates: Mapping[str, Pieces],
        confidence: float | None,
        device: torch.device,
    ) -> None:
        self._terms = {name: partial(measure, name, each) for name, each in terms.items() if confidence}
        self._rates, self._confidence, self._device = rates, confidence, device
        self.found: dict[str, Estimate] = {}
        self.totals: dict[str, Totals] = {name: {} for name in rates}
        self.errors: dict[str, MeanError] = {}

    def add_rates(self, output: object, most_rows: int | None) -> None:
        """A rate with more entries than its batch can have rows is refused."""
        for name, pieces in self._rates.items():
            totals = totals_of(pieces.rate, output, most_rows if self._confidence else None)
            self.totals[name] = merged([self.totals[name], totals])

    def add_mean(
        self, name: str, found: Measurement, output: object, is_flattened: bool, most_rows: int | None
    ) -> None:
        """An output whose entries are not the batch's rows, such as its tokens, is not cut into parts."""
        if name in self._terms:
            term = None if is_flattened else self._terms[name]
            with self._apart():
                self.errors.setdefault(name, MeanError()).add(found, term, output, most_rows)

    def finish_rates(self, *, exact: bool) -> None:
        for name, pieces in self._rates.items():
            self.found[name] = estimate_of(pieces, self.totals[name], self._confidence, exact=exact)

    def of_mean(self, name: str, value: Tensor) -> None:
        if self._confidence and name in self._terms:
            self._note(name, self.errors[name].estimate(value, self._confidence))

    def of_rows(self, name: str, value: Tensor, output: object, rows: int) -> None:
        """`output` has all rows, and the term reads nothing else of the forward pass."""
        if rows < 2 or not self.needs_interval(name, value):
            return
        is_large = sum(each.numel() for each in tensors_in(output) if has_rows(each, rows)) > _LARGE
        self._resample(
            name, value, lambda index: rows_at(output, index, rows), rows, _FEW if is_large else _MANY
        )
        if self._confidence and name not in self.found and ((value == 0) | (value == 1)).any():
            with self._apart():
                counted = rows_that_count(self._terms[name], output, rows)
            self._note(name, of_unseen_events(value, counted, self._confidence))

    def of_concatenated(self, name: str, value: Tensor, whole: Concatenated, outputs: Sequence[Any]) -> None:
        """Where the rows cannot be drawn one by one, the spread of the batches' values stands in."""
        if not (whole.jagged or whole.flattened_from):
            self.of_rows(name, value, whole.output, whole.rows)
            return
        for output in outputs if name in self._terms else ():
            with self._apart():
                found = self._terms[name](output)
            found = found._replace(rows=count_rows(output) * found.value.isfinite())
            self.errors.setdefault(name, MeanError()).add(found, None, output, whole.flattened_from)
        self.of_mean(name, value)

    def of_one_output(self, name: str, value: Tensor, output: object, rows: int) -> bool:
        """For a model that cannot be run again. False if the term changes with the order of the rows."""
        with suppress(*SHAPE_ERRORS), self._apart():
            term = self._terms[name]
            backwards = term(rows_at(output, torch.arange(rows).flip(0), rows)).value
            is_random = not are_alike(term(output).value, value)
            if is_random or torch.allclose(
                on_cpu(backwards), on_cpu(value), rtol=1e-3, atol=1e-5, equal_nan=True
            ):
                self.of_rows(name, value, output, rows)
                return True
        return False

    def of_one_batch(
        self, values: Mapping[str, Tensor], batch: object, output: object, model: Callable[[Any], Any]
    ) -> None:
        """Nothing is known of what the terms read, nor if the batch's first tensor has its rows."""
        rows, returned = count_rows(batch), count_rows(output)
        values = {name: value for name, value in values.items() if self.needs_interval(name, value)}
        if rows < 2 or not values:
            for name in values:
                self._require_only_weights(name, batch, model)
            return
        self._resample_batch(values, batch, output, model, rows)
        # That tensor may be the first of a list of sequences, a graph's nodes, or a grid that all rows share.
        is_in_batch = any(has_rows(each, returned) for each in leaves_of(batch, [returned]))
        if is_in_batch and returned not in (0, 1, rows):
            self._resample_batch(values, batch, output, model, returned)
            for name, value in values.items():  # A graph's nodes do not follow its resampled label.
                self.of_rows(name, value, output, returned)

    def _resample_batch(
        self,
        values: Mapping[str, Tensor],
        batch: object,
        output: object,
        model: Callable[[Any], Any],
        rows: int,
    ) -> None:
        """One resample of the inputs shows if one of the outputs does as well."""
        first, cheap, direct, again = next(resamples(rows)), {}, {}, None
        with self._apart():
            for name in values:
                with suppress(*SHAPE_ERRORS):
                    cheap[name] = self._terms[name](rows_at(output, first, rows)).value
            with suppress(*SHAPE_ERRORS):
                again = model(rows_at(batch, first, rows))
            for name in values:
                with suppress(*SHAPE_ERRORS):
                    direct[name] = self._terms[name](again).value
        for name in values:
            if name in cheap and name in direct and _follows(cheap[name], direct[name], values[name]):
                self.of_rows(name, values[name], output, rows)
            else:
                self._resample(
                    name, values[name], lambda index: model(rows_at(batch, index, rows)), rows, _FEW
                )

    def needs_interval(self, name: str, value: Tensor) -> bool:
        return name in self._terms and bool(value.isfinite().any())

    def _require_only_weights(self, name: str, batch: object, model: Callable[[Any], Any]) -> None:
        """One row has no spread to show, so the term may read neither it nor what is computed from it."""

        def value(batch: object) -> Tensor:
            return self._terms[name](unreadable_except(model(batch), lambda _: False)).value

        with suppress(*SHAPE_ERRORS), self._apart():
            if observe_forward(value, batch).of_weights:
                return
        raise too_few_rows(name)

    def _resample(
        self, name: str, value: Tensor, drawn: Callable[[Tensor], Any], rows: int, count: int
    ) -> None:
        assert self._confidence is not None
        term = self._terms[name]
        with self._apart():
            found = bootstrap(value, lambda index: term(drawn(index)).value, rows, count, self._confidence)
        self._note(name, found)

    def _note(self, name: str, found: Estimate | None) -> None:
        """A second interval can only widen the first."""
        if found is not None:
            old = self.found.get(name, found)
            low, high = (torch.as_tensor(each) for each in (found.low, found.high))
            self.found[name] = found._replace(
                low=low.minimum(torch.as_tensor(old.low)), high=high.maximum(torch.as_tensor(old.high))
            )

    def _apart(self) -> RandomStream:
        """What a term or a model draws here must not change the bare values."""
        return RandomStream(0, self._device)


def _follows(cheap: Tensor, direct: Tensor, value: Tensor) -> bool:
    cheap, direct, value = map(on_cpu, (cheap, direct, value))
    if not cheap.shape == direct.shape == value.shape:
        return False
    return are_alike(cheap, direct) or bool(((cheap - direct).abs() <= 0.02 * (direct - value).abs()).all())
