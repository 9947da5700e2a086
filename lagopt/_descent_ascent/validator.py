"""The terms' values, and their audits, for the model as it now stands."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from .._each_row import RowLimits
from .._evaluation import Intervals, Outputs, on_all_rows, watched
from .._layout import Chance, Layout
from .._loaders import persistent_loaders, with_new_workers
from .._processes import require_same_values
from .._protocols import Estimate
from .._randomness import RandomStream
from .._solution import JudgedOn, on_cpu
from .._solver import ProblemSpec
from .players import Players
from .sampling_margin import SamplingMargin


class Evaluation(NamedTuple):
    """An iterate's standing. Checkpoints hold it as a tuple, so new fields go last, with defaults.

    Attributes:
        judged: Until it is, `values` lacks the audits and proves nothing.
        before_audit: The plain values, where audits have replaced some.
        offsets: Of the values' intervals, as in `Chance`.
        sampling_margin: What is added to the values where they are compared with the limits.
    """

    step: int
    objective: float
    values: Tensor
    multipliers: Tensor
    judged: bool
    estimates: dict[str, tuple[Any, ...]]
    before_audit: Tensor | None = None
    offsets: Tensor | None = None
    sampling_margin: Tensor | None = None

    @property
    def bounds(self) -> Tensor:
        return self.values if self.sampling_margin is None else self.values + self.sampling_margin


class Validator:
    """Runs the frozen model on the validation data or, if there is none, on the training data.

    Under the caller's autocast it does so with and without, and the worse value counts: the model may be used
    either way.
    """

    def __init__(self, spec: ProblemSpec, layout: Layout, players: Players, margin: SamplingMargin) -> None:
        self._spec, self._layout, self._players, self._margin = spec, layout, players, margin
        data = [None] if spec.data is None else spec.data
        held_out = data if spec.validation is None else spec.validation
        self._training, self._validation = (
            Outputs(players.model, each, spec.device) for each in (data, held_out)
        )
        self.judged_on: JudgedOn | None = "training" if held_out is data else "validation"
        if spec.model is None:
            self.judged_on = None
        # The draws are the same every time, so that two evaluations differ by the model alone.
        self.seed = int(torch.randint(2**62, ()))
        infos = spec.terms.constraints
        self._audits = {name: info.audit for name, info in infos.items() if info.audit}
        self.audited = layout.entries_of(name in self._audits for name in layout.slices)
        self._needs_autocast, self._rows = False, RowLimits(spec.constraints)
        # The first evaluation is watched: a term may call another only on some batches, or only when frozen.
        self._objective = watched(spec.terms.objective, None, players.opposed)
        self._terms: Mapping[str, Callable[[Any], Any]] = {
            name: watched(info, name, players.opposed)
            for name, info in infos.items()
            if name not in layout.rates and name not in self._rows.terms
        }
        self._training_loaders = persistent_loaders(data)

    @property
    def needs_grad(self) -> bool:
        """Whether the model or a term takes derivatives of its own, as the first evaluation finds."""
        return self._validation.needs_grad

    def on_test_rows(self) -> Self:
        assert self._spec.test is not None
        other = copy.copy(self)
        other._validation, other.judged_on = replace(self._validation, data=self._spec.test), "test"
        return other

    def evaluate(self, step: int, multipliers: Tensor, *, bare: bool = False) -> Evaluation:
        """Every process judges all rows, and rank 0's values count. If `bare`, chance is left out."""
        spec, communicator = self._spec, self._spec.communicator
        confidence = None if bare else spec.confidence
        with self._frozen(), communicator.working():
            self._players.agree()
            objective, found = self._in_each_precision(confidence)
            self._objective = spec.objective
            self._terms = {name: spec.constraints[name] for name in self._terms}
            if step == 0:
                require_same_values(communicator, objective, found[0])
            objective, found = communicator.first("an evaluation", (objective, found))
        values, offsets = found[0].clone(), found[1:].clone()
        present = Evaluation(step, objective, values, multipliers.clone(), not self._audits, {})
        if not offsets.any():
            return present
        return present._replace(offsets=offsets, sampling_margin=self._margin.of(values, offsets))

    @contextmanager
    def outputs(self) -> Iterator[Outputs]:
        """On the judged rows, as an evaluation sees them."""
        with self._frozen(), RandomStream(self.seed, self._spec.device):
            yield self._validation

    def chance_of(self, present: Evaluation) -> Chance | None:
        confidence = self._spec.confidence
        return None if present.offsets is None or confidence is None else Chance(present.offsets, confidence)

    def audit(self, present: Evaluation) -> Evaluation:
        """Judge the present iterate: each audit's worse end replaces the plain value."""
        if present.judged:
            return present
        found = {name: self._spec.communicator.first("an audit", self._audit(name)) for name in self._audits}
        low = self._layout.with_entries(present.values, {name: each.low for name, each in found.items()})
        high = self._layout.with_entries(present.values, {name: each.high for name, each in found.items()})
        return present._replace(
            values=self._layout.worse(low, high),
            judged=True,
            estimates={name: tuple(each) for name, each in found.items()},
            before_audit=present.values,
        )

    def of_each_row(self) -> Iterator[dict[str, Tensor]]:
        """The values of the `for_each_row` constraints on all training rows, in each precision."""
        for precision in self._precisions() if self._rows.terms else ():
            with self._frozen(), precision:
                found = self._of_rows()
            yield found

    def _of_rows(self) -> dict[str, Tensor]:
        with RandomStream(self.seed, self._spec.device), torch.set_grad_enabled(self.needs_grad):
            return self._rows.values_on(self._training, self._spec.objective)

    def not_finite(self, present: Evaluation) -> str:
        """What is not finite at the present iterate, for a message."""
        if not math.isfinite(present.objective):
            return "the objective, on the validation data"
        if names := self._layout.named(~present.values.isfinite() & ~self._layout.off):
            return f"{names} (or it has no rows), on the rows that it is judged on"
        return "" if self._players.are_finite() else "the model's parameters"

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        with self._players.evaluating(), with_new_workers(self._training_loaders):
            yield

    def _audit(self, name: str) -> Estimate:
        found = []
        for precision in self._precisions():
            with self._frozen(), precision, RandomStream(self.seed + 1, self._spec.device):
                found.append(self._audits[name](self._validation, self._training))
        if len(found) == 1:
            return found[0]
        lows, highs = (torch.stack([on_cpu(each[part]) for each in found]) for part in (1, 2))  # type: ignore[arg-type]
        return found[-1]._replace(low=lows.amin(0), high=highs.amax(0))

    def _precisions(self) -> Iterator[AbstractContextManager[object]]:
        yield nullcontext()
        kind = self._spec.device.type
        if torch.is_autocast_enabled(kind) and not self._needs_autocast:
            yield torch.autocast(kind, enabled=False)

    def _in_each_precision(self, confidence: float | None) -> tuple[float, Tensor]:
        """The objective, and the flat values above the two rows of their intervals' offsets."""
        layout, (objective, found) = self._layout, self._with_grad_if_needed(confidence)
        for full_precision in list(self._precisions())[1:]:
            try:
                with full_precision:
                    exact = self._on_all_rows(confidence)[1]
            except RuntimeError:
                self._needs_autocast = True  # Its weights or inputs are of mixed types.
            else:
                half, full = (layout.bounds(each[0], each[1:]) for each in (found, exact))
                # Half precision is too coarse to hit an equality.
                keeps_half = ~layout.equality & (half.isnan() | (layout.worse(half, full) == half))
                found = torch.where(keeps_half, found, exact)
        return objective, found

    def _with_grad_if_needed(self, confidence: float | None) -> tuple[float, Tensor]:
        """Recording the graph costs much memory, so it is done only once torch has missed it."""
        try:
            return self._on_all_rows(confidence)
        except RuntimeError as error:
            if self.needs_grad or "does not require grad" not in str(error):
                raise
        self._training = replace(self._training, needs_grad=True)
        self._validation = replace(self._validation, needs_grad=True)
        return self._on_all_rows(confidence)

    def _on_all_rows(self, confidence: float | None) -> tuple[float, Tensor]:
        spec, layout = self._spec, self._layout
        plain = {name: spec.constraints[name] for name in self._terms if name not in self._audits}
        intervals = Intervals(plain, layout.rates, confidence, spec.device)
        with RandomStream(self.seed, spec.device):
            objective, found = on_all_rows(
                self._terms, self._validation, self._objective, layout.means, intervals
            )
        intervals.finish_rates(exact=self.judged_on == "test")
        found |= self._rows.worst(layout, self._of_rows())
        like = layout.limit
        found |= {name: torch.as_tensor(intervals.found[name].value).to(like) for name in layout.rates}
        values = layout.flatten([found[name] for name in layout.slices])
        return objective, torch.cat([values[None], layout.offsets_of(values, intervals.found)])
