"""The constraints' values on all rows, from one pass over outputs that cannot be computed again.

1. A constraint with an audit has the worse end of the audit's interval.
2. One that states its `rows` on every batch is a mean, and its batches are averaged.
3. Any other is called on the concatenated outputs. It may read only their rows, and what no forward pass
   writes. Otherwise it is refused.
4. One that reads sharded weights is called once, by all ranks together, and may read no output.
5. A rate has the sums of all batches.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._batches import SHAPE_ERRORS, combine, count_rows, has_rows, longest, map_tensors, moved
from .._evaluation import Intervals
from .._evaluation.intervals import too_few_rows
from .._evaluation.kept import Concatenated
from .._evaluation.reads import Reads
from .._evaluation.sampling_error import MeanError
from .._evaluation.variables import (
    Variable,
    holders_in_reach,
    made_unreadable,
    noting_writes,
    unreadable_except,
)
from .._layout import Chance, Layout, measure, require_shape
from .._processes import Communicator
from .._protocols import Estimate, Measurement
from .._randomness import RandomStream
from .._rates import Totals, merged
from .in_step import in_step, sharded_modules
from .left_behind import Snapshot
from .rows import ForwardPass, Lengths, Origin, all_nan, arrays_in, concatenated, rewritten_memory, rows_of
from .sharded_weights import NeedsAllRanks, OfWeights, OnOneRank, on_sharded_weights
from .terms import Terms

_END = object()
_LEFT_BEHIND = "it reads something that a forward pass left behind, such as an activation from a hook"
_OF_TRAINING = (
    "it reads a variable that is set outside these forward passes, such as a training batch's labels"
)
_NOT_ROWS = "it reads a part of the output that is not rows, such as a figure that forward has reduced"
_UNSEEN = "it reads a part of the output that is not known to be rows"
_BY_POSITION = (
    "its value changes with the order of the batches, as when the first dimension is time, or is cut in two"
)
_GENERATOR = "Pass a generator that runs the model: judge(model(batch) for batch in held_out)."
_RETURN_ROWS = (
    "If it is a mean, return Measurement(value, rows=...). Otherwise have the model return what the "
    "constraint needs with one entry for each row and the rows first, or give all rows as one batch."
)


@dataclass
class _Share:
    """What one rank has found.

    Attributes:
        first: The output, for as long as there is no second.
        input_rows: Of the first batch, if they were seen.
        sums: For each constraint that has stated its rows on every batch: of rows * value, and of rows.
        last: Each constraint's value on the last batch.
        only_nan: The places of the output's tensors that were all NaN on every batch.
        on_weights: The constraints that read sharded weights, which the pass leaves out.
        totals, errors: As in `Intervals`.
    """

    batches: int = 0
    outputs: list[Any] = field(default_factory=list)
    first: Any = None
    origins: list[Origin] | None = None
    input_rows: int | None = None
    sums: dict[str, Tensor] = field(default_factory=dict)
    last: dict[str, Tensor] = field(default_factory=dict)
    only_nan: set[int] = field(default_factory=set)
    on_weights: list[str] = field(default_factory=list)
    totals: dict[str, Totals] = field(default_factory=dict)
    errors: dict[str, MeanError] = field(default_factory=dict)


class Judged(NamedTuple):
    """The values are flat, and an audited one is the worse end of its interval."""

    layout: Layout
    values: Tensor
    estimates: dict[str, Estimate]
    chance: Chance | None


class Judge:
    """For one pass. All ranks must take part, and all get rank 0's result."""

    def __init__(
        self,
        terms: Terms,
        ranks: Communicator,
        snapshot: Snapshot,
        lengths: Collection[Lengths],
        confidence: float | None,
    ) -> None:
        self._confidence = confidence
        self._terms, self._ranks, self._snapshot, self._lengths = terms, ranks, snapshot, lengths
        self._written: list[Variable] = []
        self._replaced: list[Variable] = []
        self._stale: list[Variable] = []
        self._is_flattened = False
        self._first_reads: dict[str, Reads] = {}
        self._layout: Layout | None = None

    def judge(
        self, outputs: Iterable[Any], training: Iterable[Any] | None, start: Callable[[Any], Layout]
    ) -> Judged:
        """`start` is called with the first output, or with None on a rank that has none."""
        ranks = self._ranks
        shares = ranks.results_of("judge", lambda: self._pass_over(in_step(outputs, ranks), start))
        if not any(each.batches for each in shares):
            raise ValueError("judge was given no output. A generator can be used only once.")
        fitted: Iterable[Any] = _NoTraining()
        if training is not None and any(info.audit for info in self._terms.infos.values()):
            parts = ranks.results_of("judge's training", lambda: self._copies_of(in_step(training, ranks)))
            fitted = [each for part in parts for each in part]
        judging = next(rank for rank, each in enumerate(shares) if each.batches)
        layout, names = self._layout or start(None), shares[judging].on_weights
        totals = {name: merged(each.totals.get(name, {}) for each in shares) for name in layout.rates}
        for name, rate in layout.rates.items():
            rate.admit(totals[name])  # on every rank, so that they keep the groups in one order
        known = ranks.results_of("judge's weights", lambda: self._of_weights(names))[judging] if names else {}
        own = ranks.results_of(
            "judge's values",
            lambda: self._values(shares, fitted, known, totals) if ranks.rank == judging else None,
        )[judging]
        assert own is not None
        values, reach, estimates = own
        chance = None if self._confidence is None else Chance(reach.to(layout.limit), self._confidence)
        return Judged(layout, values.to(layout.limit), estimates, chance)

    def _pass_over(self, outputs: Iterable[Any], start: Callable[[Any], Layout]) -> _Share:
        share, forward, stream = _Share(), ForwardPass(), iter(outputs)
        constraints = self._terms.constraints
        holders = holders_in_reach(constraints.values())
        sizes = {size for lengths in self._lengths for size in lengths if size is not None}
        self._replaced = self._snapshot.replaced(constraints.values(), sizes)
        with torch.no_grad(), noting_writes(holders, self._written):
            output = forward.call(lambda each: next(each, _END), stream)
        if output is _END:
            return share
        if forward.ran_a_model:
            share.origins = [forward.origin_of_output(each) for each in arrays_in(output)]
        share.input_rows = forward.input_rows
        self._is_flattened = count_rows(output) > (share.input_rows or count_rows(output))
        stale = self._stale = [] if forward.ran_a_model else self._snapshot.changed(constraints.values())
        self._layout = start(output)
        self._require_evaluation_mode()
        constraints = {name: each for name, each in constraints.items() if name not in self._layout.rates}
        share.on_weights = on_sharded_weights(constraints, output, self._ranks)
        constraints = {name: each for name, each in constraints.items() if name not in share.on_weights}
        plain = {name: each for name, each in constraints.items() if not self._terms.infos[name].audit}
        confidence = self._confidence if self._terms.has_rows else None
        self._intervals = Intervals(plain, self._layout.rates, confidence, self._layout.limit.device)
        share.totals, share.errors = self._intervals.totals, self._intervals.errors
        watched = self._terms.watched()
        self._add(share, output, {name: watched[name] for name in constraints})
        measured = [*constraints, *self._layout.rates]
        self._require_no_training_rows(measured, output)
        by_first = _by_place(self._written)
        memory = set() if forward.ran_a_model else rewritten_memory(output)
        with torch.no_grad():
            while True:
                written: list[Variable] = []
                with noting_writes(holders, written):
                    following = next(stream, _END)
                if following is _END:
                    break
                if memory and memory & rewritten_memory(following):
                    raise ValueError(f"The model has written each output over the one before. {_GENERATOR}")
                self._written += written
                # A generator that runs ahead leaves a later batch's activation, and in the end writes none.
                stale += [by_first.pop(place) for place in by_first.keys() - _by_place(written).keys()]
                self._add(share, output := following, constraints)
        self._written = list(_by_place(self._written).values())
        for name in measured:
            if (
                stale
                and (share.batches > 1 or self._snapshot)
                and not self._works_without(stale, name, output)
            ):
                raise _refusal(name, f"{_LEFT_BEHIND}, and the outputs were computed beforehand", _GENERATOR)
        self._written += stale if share.batches > 1 or self._snapshot else []
        return share

    def _require_no_training_rows(self, names: Iterable[str], output: object) -> None:
        """A generator has its own variables, so those of the training loop still hold its last batch."""
        written = _by_place(self._written)
        left = [variable for place, variable in _by_place(self._replaced).items() if place not in written]
        for name in names if left else ():
            if not self._works_without(left, name, output):
                raise _refusal(name, _OF_TRAINING, "Make that a part of the output, as in (scores, labels).")

    @torch.no_grad()
    def _add(self, share: _Share, output: object, constraints: Mapping[str, Any]) -> None:
        assert self._layout is not None
        self._intervals.add_rates(output, (not share.batches and share.input_rows) or longest(output))
        for name, constraint in constraints.items():
            if not share.batches:
                reads = self._first_reads[name] = Reads(output)
                reads.note(reads.call(self._terms.constraints[name], output))
            found = measure(name, constraint, output)
            require_shape(name, self._layout.shapes[name], found.value)
            value, rows = self._value_of(name, found, output).cpu().double(), found.rows
            share.last[name] = value
            if rows is not None and (name in share.sums or not share.batches):
                weight = torch.as_tensor(rows).cpu().double().expand_as(value)
                sums = torch.stack([torch.where(weight > 0, weight * value, 0.0), weight])
                share.sums[name] = share.sums.get(name, 0.0) + sums
                self._intervals.add_mean(name, found._replace(value=value), output, self._is_flattened)
            else:
                share.sums.pop(name, None)
        share.only_nan = all_nan(output) & share.only_nan if share.batches else all_nan(output)
        # Means alone need no memory.
        if len(share.sums) < len(constraints) or any(info.audit for info in self._terms.infos.values()):
            share.outputs.append(_copy_of(output))
        share.first = None if share.batches else share.outputs[0] if share.outputs else _copy_of(output)
        share.batches += 1

    def _copies_of(self, outputs: Iterable[Any]) -> list[Any]:
        with torch.no_grad():
            return list(map(_copy_of, outputs))

    @torch.no_grad()
    def _of_weights(self, names: list[str]) -> dict[str, Tensor]:
        with made_unreadable([*self._written, *self._replaced]):
            found = {name: OfWeights(name, self._terms.constraints[name])(None) for name in names}
        return {name: self._value_of(name, each, None) for name, each in found.items()}

    def _values(
        self,
        shares: list[_Share],
        training: Iterable[Any],
        known: Mapping[str, Tensor],
        totals: dict[str, Totals],
    ) -> tuple[Tensor, Tensor, dict[str, Estimate]]:
        """The flat values, the reach of their intervals, and the audits' findings."""
        layout, intervals = self._layout, self._intervals
        assert layout is not None
        device, shares = layout.limit.device, [each for each in shares if each.batches]
        outputs = [moved(output, device) for each in shares for output in each.outputs]
        batches = sum(each.batches for each in shares)
        wholes: list[Concatenated | None] = []
        values: dict[str, Any] = {}
        estimates, intervals.totals = {}, totals
        intervals.finish_rates(exact=False)
        for name, info in self._terms.infos.items():
            if info.audit:
                fitted = moved(training, device) if isinstance(training, list) else training
                estimates[name] = self._audit(name, outputs, fitted, device)
            elif name in layout.rates:
                values[name] = intervals.found[name].value
            elif name in known:
                values[name] = known[name]
            elif batches == 1:
                sums = shares[0].sums.get(name)
                values[name] = shares[0].last[name] if sums is None else sums[0] / sums[1]
                self._resample_one_batch(name, values[name], shares[0])
            elif all(name in each.sums for each in shares):
                total, rows = torch.stack([each.sums[name] for each in shares]).sum(0)
                values[name] = total / rows
                intervals.errors[name] = sum(
                    (each.errors.get(name, MeanError()) for each in shares), MeanError()
                )
                intervals.of_mean(name, values[name])
            elif len(outputs) < batches:
                raise _refusal(name, "it states its rows on some batches only", "State them on all.")
            else:
                orders = (outputs, [*outputs[1:], outputs[0]])
                wholes = wholes or [
                    concatenated(each, shares[0].origins, self._lengths, shares[0].input_rows)
                    for each in orders
                ]
                values[name] = self._in_any_order(name, wholes, shares[0])
                assert wholes[0] is not None
                intervals.errors.pop(name, None)
                with torch.no_grad():
                    intervals.of_concatenated(name, values[name], wholes[0], outputs)
        flat = layout.with_entries(layout.limit, values)
        low = layout.with_entries(flat, {name: each.low for name, each in estimates.items()})
        high = layout.with_entries(flat, {name: each.high for name, each in estimates.items()})
        # A comparison with NaN is false, so a diverged model would count nothing.
        has_diverged = set.intersection(*(each.only_nan for each in shares))
        worse = torch.full_like(flat, torch.nan) if has_diverged else layout.worse(low, high)
        return worse, layout.reach_of(worse, intervals.found), estimates

    @torch.no_grad()
    def _resample_one_batch(self, name: str, value: Tensor, share: _Share) -> None:
        """The constraint may read only the output's rows, and what is known to come from the weights."""
        assert self._layout is not None
        if not self._intervals.needs_interval(name, value):
            return
        output = moved(share.first, self._layout.limit.device)
        arrays, rows = arrays_in(output), rows_of(output, share.origins)
        rows = min(rows, share.input_rows or rows)
        origins = dict(zip(map(id, arrays), share.origins or (), strict=False))

        def is_known(leaf: object) -> bool:
            origin = origins.get(id(leaf), Origin.ROWS)
            return origin is Origin.WEIGHTS or (origin is Origin.ROWS and rows > 1 and has_rows(leaf, rows))

        known = unreadable_except(output, is_known, [rows])
        if self._works_without([*self._written, *self._stale], name, known) and (
            rows < 2 or self._intervals.of_one_output(name, value, output, rows)
        ):
            return
        if rows == 1 and share.origins is not None:
            raise too_few_rows(name)
        raise ValueError(
            f"Constraint '{name}' reads more than the rows of its one batch, such as a reduced figure or "
            "flattened tokens, so they cannot be resampled to leave room for chance. "
            f"{_GENERATOR + ' ' if share.origins is None else ''}Have the model return all that it needs "
            "with one entry for each row, or pass confidence=None to judge the bare figure."
        )

    def _in_any_order(self, name: str, wholes: list[Concatenated | None], share: _Share) -> Tensor:
        """A function of the rows has one value, whichever batch comes first, unless it is random."""
        value, rotated = (self._on_all_rows(name, each, share) for each in wholes)
        if not _are_close(value, rotated) and _are_close(value, self._on_all_rows(name, wholes[0], share)):
            raise _refusal(name, _BY_POSITION, _RETURN_ROWS)
        return value

    @torch.no_grad()
    def _on_all_rows(self, name: str, whole: Concatenated | None, share: _Share) -> Tensor:
        assert self._layout is not None
        if not self._works_without(self._written, name, share.outputs[0]):
            raise _refusal(name, _LEFT_BEHIND, _RETURN_ROWS)
        if whole is None:
            raise _refusal(name, "the outputs differ in their structure", _RETURN_ROWS)
        reads = Reads([whole.output, whole.jagged and whole.jagged.offsets])
        try:
            with whole.jagged or nullcontext():
                found = reads.call(
                    lambda each: measure(name, self._terms.constraints[name], each), whole.output
                )
            value = found.value
            require_shape(name, self._layout.shapes[name], value)
        except SHAPE_ERRORS as error:
            if share.origins is None:
                raise _refusal(name, _UNSEEN, f"{_GENERATOR} {_RETURN_ROWS}") from error
            raise _refusal(name, _NOT_ROWS, _RETURN_ROWS) from error
        reads.note(value)
        if not reads.has_no_tensor_newer_than(self._first_reads[name]):
            raise _refusal(name, _LEFT_BEHIND, _RETURN_ROWS)
        with whole.jagged or nullcontext():
            return self._value_of(name, found, whole.output)

    def _value_of(self, name: str, found: Measurement, output: object) -> Tensor:
        if _is_half(found.value):  # Its rounding could bring it inside the limit.
            wide = map_tensors(output, lambda each: each.float() if _is_half(each) else each)
            # It fails if the constraint's own weights are in half precision.
            with suppress(RuntimeError), torch.autocast(found.value.device.type, enabled=False):
                found = measure(name, self._terms.constraints[name], wide)
        if found.surrogate is None:
            return found.value
        # Scores that are NaN on some rows show in the surrogate alone.
        return torch.where(found.surrogate.isnan(), torch.nan, found.value)

    def _audit(
        self, name: str, outputs: list[Any], training: Iterable[Any], device: torch.device
    ) -> Estimate:
        audit = self._terms.infos[name].audit
        assert audit is not None
        # The audit sees the outputs after the pass, when a hook holds the last batch's activation.
        advice = "Return from the model all that its audit needs."
        try:
            with OnOneRank() if sharded_modules() else nullcontext():
                if not self._works_without(self._written, name, outputs[0]):
                    raise _refusal(name, _LEFT_BEHIND, advice)
                with made_unreadable(self._written), torch.enable_grad(), RandomStream(0, device):
                    return audit(outputs, training)
        except NeedsAllRanks:
            raise _refusal(
                name, "it has an audit, which one rank runs, and reads sharded weights", advice
            ) from None

    @torch.no_grad()
    def _works_without(self, variables: list[Variable], name: str, output: object) -> bool:
        try:
            with made_unreadable(variables):
                measure(name, self._terms.constraints[name], output)
        except SHAPE_ERRORS:
            return False
        return True

    def _require_evaluation_mode(self) -> None:
        """An adversary with dropout finds less than it could."""
        for module in self._terms.modules().modules():
            drops = isinstance(module, nn.modules.dropout._DropoutNd) and module.p > 0
            if module.training and (drops or isinstance(module, nn.modules.batchnorm._BatchNorm)):
                raise ValueError(
                    f"A constraint holds a {type(module).__name__} in training mode, which would change its "
                    "value. Call lagrangian.eval() before judge, and lagrangian.train() afterwards."
                )


class _NoTraining:
    def __iter__(self) -> Iterator[Any]:
        raise ValueError(
            "An audit needs outputs on the training rows too: "
            "judge(outputs, training=(model(batch) for batch in batches))."
        )


def _are_close(one: Tensor, other: Tensor) -> bool:
    """Within the rounding of long sums."""
    return torch.allclose(one.float(), other.float(), rtol=1e-3, atol=1e-5, equal_nan=True)


def _is_half(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def _by_place(variables: Iterable[Variable]) -> dict[tuple[int, Any], Variable]:
    return {(id(holder), key): (holder, key) for holder, key in variables}


def _copy_of(output: object) -> Any:
    """A model may write its next output over this one. A parameter is not copied."""

    def copy(leaves: Any) -> object:
        (leaf,) = leaves
        if isinstance(leaf, Tensor) and not isinstance(leaf, nn.Parameter):
            return leaf.detach().clone()
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return combine([output], copy)


def _refusal(name: str, reason: str, advice: str) -> ValueError:
    return ValueError(f"Constraint '{name}' cannot be judged on all rows: {reason}. {advice}")
