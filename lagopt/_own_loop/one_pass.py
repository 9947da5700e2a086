"""One rank's pass over outputs that cannot be computed again, and what it shows of the constraints."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._batches import SHAPE_ERRORS, combine, count_rows, longest, map_tensors
from .._evaluation import Intervals
from .._evaluation.flags import noting_flags
from .._evaluation.reads import Reads
from .._evaluation.sampling_error import MeanError
from .._evaluation.variables import Variable, holders_in_reach, made_unreadable, noting_writes
from .._gradients import is_sharded
from .._layout import Layout, measure, require_shape
from .._processes import Communicator
from .._processes.serialisation import fingerprint, is_dense
from .._protocols import Measurement
from .._rates import Pieces, Totals
from .left_behind import Snapshot
from .rows import ForwardPass, Lengths, Origin, all_nan, arrays_in, rewritten_memory
from .sharded_weights import on_sharded_weights
from .terms import Terms

_END, _SAMPLED_ENTRIES = object(), 2**14
LEFT_BEHIND = "it reads something that a forward pass left behind, such as a hook's activation or a flag"
_OF_TRAINING = (
    "it reads a variable that is set outside these forward passes, such as a training batch's labels"
)
GENERATOR = "Pass a generator that runs the model: judge(model(batch) for batch in held_out)."


@dataclass
class Share:
    """What one rank has found.

    Attributes:
        input_rows: Of the first batch, if they were seen.
        may_branch: As in `ForwardPass`.
        fingerprint: Of the outputs and the constraints' values, if there are other ranks to compare with.
        sums: For each constraint that has stated its rows on every batch: of rows * value, and of rows.
        last: Each constraint's value on the last batch.
        only_nan: The places of the output's tensors that were all NaN on every batch.
        on_weights: The constraints that read sharded weights, which the pass leaves out.
        totals, errors: As in `Intervals`.
    """

    batches: int = 0
    outputs: list[Any] = field(default_factory=list)
    origins: list[Origin] | None = None
    input_rows: int | None = None
    may_branch: bool = False
    fingerprint: str = ""
    sums: dict[str, Tensor] = field(default_factory=dict)
    last: dict[str, Tensor] = field(default_factory=dict)
    only_nan: set[int] = field(default_factory=set)
    on_weights: list[str] = field(default_factory=list)
    totals: dict[str, Totals] = field(default_factory=dict)
    errors: dict[str, MeanError] = field(default_factory=dict)


class OnePass:
    """Measures the constraints on each output, and refuses one that reads another batch's figures.

    Attributes:
        layout: None on a rank that has no output.
        written: The variables within the constraints' reach that the forward passes assigned.
        replaced: Those that hold a training batch's rows.
        stale: Those that an earlier forward pass may have assigned.
        first_reads: What each constraint read on the first output.
        only_output: None once there is a second.
    """

    def __init__(
        self,
        terms: Terms,
        ranks: Communicator,
        snapshot: Snapshot,
        lengths: Collection[Lengths],
        confidence: float | None,
    ) -> None:
        self._confidence = confidence
        self.terms, self._ranks, self._snapshot, self.lengths = terms, ranks, snapshot, lengths
        self.written: list[Variable] = []
        self.replaced: list[Variable] = []
        self.stale: list[Variable] = []
        self.only_output: object = None
        self._is_flattened = False
        self.first_reads: dict[str, Reads] = {}
        self.layout: Layout | None = None

    def run(self, outputs: Iterable[Any], start: Callable[[Any], Layout]) -> Share:
        share, forward, stream = Share(), ForwardPass(), iter(outputs)
        constraints = self.terms.constraints
        holders = holders_in_reach(constraints.values())
        sizes = {size for lengths in self.lengths for size in lengths if size is not None}
        self.replaced = self._snapshot.replaced(constraints.values(), sizes)
        flags: list[Variable] = []
        with torch.no_grad(), noting_writes(holders, self.written), noting_flags(holders, flags):
            output = forward.call(lambda each: next(each, _END), stream)
        if output is _END:
            return share
        if forward.ran_a_model:
            share.origins = [forward.origin_of_output(each) for each in arrays_in(output)]
        share.input_rows, share.may_branch = forward.input_rows, forward.may_branch
        self._is_flattened = count_rows(output) > (share.input_rows or count_rows(output))
        stale = self.stale = [] if forward.ran_a_model else self._snapshot.changed(constraints.values())
        self.layout = start(output)
        self._require_evaluation_mode()
        constraints = {name: each for name, each in constraints.items() if name not in self.layout.rates}
        share.on_weights = on_sharded_weights(constraints, output, self._ranks)
        constraints = {name: each for name, each in constraints.items() if name not in share.on_weights}
        plain = {name: each for name, each in constraints.items() if not self.terms.infos[name].audit}
        confidence = None if self.terms.are_variables(output) else self._confidence
        self.intervals = Intervals(plain, self.layout.rates, confidence, self.layout.limit.device)
        share.totals, share.errors = self.intervals.totals, self.intervals.errors
        watched = self.terms.watched()
        self._add(share, output, {name: watched[name] for name in constraints})
        measured = [*constraints, *self.layout.rates]
        self._require_no_training_rows(measured, output)
        by_first = _by_place(self.written)
        memory = set() if forward.ran_a_model else rewritten_memory(output)
        with torch.no_grad():
            while True:
                written: list[Variable] = []
                with noting_writes(holders, written):
                    following = next(stream, _END)
                if following is _END:
                    break
                if memory and memory & rewritten_memory(following):
                    raise ValueError(f"The model has written each output over the one before. {GENERATOR}")
                self.written += written
                # A generator that runs ahead leaves a later batch's activation, and in the end writes none.
                stale += [by_first.pop(place) for place in by_first.keys() - _by_place(written).keys()]
                self._add(share, output := following, constraints)
        self.written = list(_by_place([*self.written, *flags]).values())
        for name in measured:
            if (
                stale
                and (share.batches > 1 or self._snapshot)
                and not self.works_without(stale, name, output)
            ):
                raise refusal(name, f"{LEFT_BEHIND}, and the outputs were computed beforehand", GENERATOR)
        self.written += stale if share.batches > 1 or self._snapshot else []
        return share

    def _require_no_training_rows(self, names: Iterable[str], output: object) -> None:
        """A generator has its own variables, so those of the training loop still hold its last batch."""
        written = _by_place(self.written)
        left = [variable for place, variable in _by_place(self.replaced).items() if place not in written]
        for name in names if left else ():
            if not self.works_without(left, name, output):
                raise refusal(name, _OF_TRAINING, "Make that a part of the output, as in (scores, labels).")

    @torch.no_grad()
    def _add(self, share: Share, output: object, constraints: Mapping[str, Any]) -> None:
        assert self.layout is not None
        self.intervals.add_rates(output, (not share.batches and share.input_rows) or longest(output))
        for name, constraint in constraints.items():
            if not share.batches:
                reads = self.first_reads[name] = Reads(output)
                reads.note(reads.call(self.terms.constraints[name], output))
            found = measure(name, constraint, output)
            require_shape(name, self.layout.shapes[name], found.value)
            value, rows = self.value_of(name, found, output).cpu().double(), found.rows
            share.last[name] = value
            if rows is not None and (name in share.sums or not share.batches):
                weight = torch.as_tensor(rows).cpu().double().expand_as(value)
                sums = torch.stack([torch.where(weight > 0, weight * value, 0.0), weight])
                share.sums[name] = share.sums.get(name, 0.0) + sums
                most_rows = share.input_rows if self._is_flattened else longest(output)
                self.intervals.add_mean(
                    name, found._replace(value=value), output, self._is_flattened, most_rows
                )
            else:
                share.sums.pop(name, None)
        share.only_nan = all_nan(output) & share.only_nan if share.batches else all_nan(output)
        # Means alone need no memory.
        if len(share.sums) < len(constraints) or any(info.audit for info in self.terms.infos.values()):
            share.outputs.append(copy_of(output))
        if self._ranks.count > 1 and self._confidence:
            share.fingerprint = fingerprint([share.fingerprint, map_tensors(output, _sampled), share.last])
        self.only_output = None if share.batches else output
        share.batches += 1

    def value_of(self, name: str, found: Measurement, output: object) -> Tensor:
        if _is_half(found.value):  # Its rounding could bring it inside the limit.
            wide = map_tensors(output, lambda each: each.float() if _is_half(each) else each)
            # It fails if the constraint's own weights are in half precision.
            with suppress(RuntimeError), torch.autocast(found.value.device.type, enabled=False):
                found = measure(name, self.terms.constraints[name], wide)
        if found.surrogate is None:
            return found.value
        # Scores that are NaN on some rows show in the surrogate alone.
        return torch.where(found.surrogate.isnan(), torch.nan, found.value)

    @torch.no_grad()
    def works_without(self, variables: list[Variable], name: str, output: object) -> bool:
        term = self.terms.constraints[name]
        try:
            with made_unreadable(variables):
                # The pieces' running means are left by training, and no verdict reads them.
                measure(name, term.rate if isinstance(term, Pieces) else term, output)
        except SHAPE_ERRORS:
            return False
        return True

    def _require_evaluation_mode(self) -> None:
        """An adversary with dropout finds less than it could."""
        for module in self.terms.modules().modules():
            drops = isinstance(module, nn.modules.dropout._DropoutNd) and module.p > 0
            if module.training and (drops or isinstance(module, nn.modules.batchnorm._BatchNorm)):
                raise ValueError(
                    f"A constraint holds a {type(module).__name__} in training mode, which would change its "
                    "value. Call lagrangian.eval() before judge, and lagrangian.train() afterwards."
                )


def _sampled(tensor: Tensor) -> Tensor:
    """Hashing all of a language model's logits would take longer than computing them."""
    if not is_dense(tensor) or tensor.is_nested or is_sharded(tensor):
        return torch.zeros(0)
    return tensor.reshape(-1)[:: tensor.numel() // _SAMPLED_ENTRIES + 1]


def _is_half(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def _by_place(variables: Iterable[Variable]) -> dict[tuple[int, Any], Variable]:
    return {(id(holder), key): (holder, key) for holder, key in variables}


def copy_of(output: object) -> Any:
    """A model may write its next output over this one. A parameter is not copied."""

    def copy(leaves: Any) -> object:
        (leaf,) = leaves
        if isinstance(leaf, Tensor) and not isinstance(leaf, nn.Parameter):
            return leaf.detach().clone()
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return combine([output], copy)


def refusal(name: str, reason: str, advice: str) -> ValueError:
    return ValueError(f"Constraint '{name}' cannot be judged on all rows: {reason}. {advice}")
