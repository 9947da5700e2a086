"""The constraints' values on all rows, from one pass over outputs that cannot be computed again.

1. A constraint with an audit has the worse end of the audit's interval.
2. One that states its `rows` on every batch is a mean, and its batches are averaged.
3. Any other is called on the concatenated outputs. It may read only their rows, and what no forward pass
   writes. Otherwise it is refused.
4. One that reads sharded weights is called once, by all ranks together, and may read no output.
5. A rate has the sums of all batches.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._batches import moved
from .._evaluation.kept import Concatenated
from .._evaluation.sampling_error import MeanError
from .._evaluation.variables import made_unreadable
from .._layout import Chance, Layout
from .._processes import Communicator
from .._processes.serialisation import fingerprint
from .._protocols import Estimate
from .._randomness import RandomStream
from .._rates import Totals, admitted, merged
from .in_step import in_step, sharded_modules
from .left_behind import Snapshot
from .one_pass import LEFT_BEHIND, OnePass, Share, copy_of, refusal
from .plain_values import in_any_order, resample_one_batch
from .rows import Lengths, concatenated
from .sharded_weights import NeedsAllRanks, OfWeights, OnOneRank
from .terms import Terms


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
        self._terms, self._ranks, self._confidence = terms, ranks, confidence
        self._pass = OnePass(terms, ranks, snapshot, lengths, confidence)

    def judge(
        self, outputs: Iterable[Any], training: Iterable[Any] | None, start: Callable[[Any], Layout]
    ) -> Judged:
        """`start` is called with the first output, or with None on a rank that has none."""
        ranks = self._ranks
        shares = ranks.results_of("judge", lambda: self._pass.run(in_step(outputs, ranks), start))
        if not any(each.batches for each in shares):
            raise ValueError("judge was given no output. A generator can be used only once.")
        shares = _without_copies(shares)
        fitted: Iterable[Any] = _NoTraining()
        if training is not None and any(info.audit for info in self._terms.infos.values()):
            parts = ranks.results_of("judge's training", lambda: self._copies_of(in_step(training, ranks)))
            fitted = [each for part in parts for each in part]
        judging = next(rank for rank, each in enumerate(shares) if each.batches)
        layout, names = self._pass.layout or start(None), shares[judging].on_weights
        totals = {name: merged(each.totals.get(name, {}) for each in shares) for name in layout.rates}
        for name, rate in layout.rates.items():
            admitted(rate, totals[name])  # on every rank, so that they keep the groups in one order
        known = ranks.results_of("judge's weights", lambda: self._of_weights(names))[judging] if names else {}
        own = ranks.results_of(
            "judge's values",
            lambda: self._values(shares, fitted, known, totals) if ranks.rank == judging else None,
        )[judging]
        assert own is not None
        values, offsets, estimates = own
        chance = None if self._confidence is None else Chance(offsets.to(layout.limit), self._confidence)
        return Judged(layout, values.to(layout.limit), estimates, chance)

    def _copies_of(self, outputs: Iterable[Any]) -> list[Any]:
        with torch.no_grad():
            return list(map(copy_of, outputs))

    @torch.no_grad()
    def _of_weights(self, names: list[str]) -> dict[str, Tensor]:
        with made_unreadable([*self._pass.written, *self._pass.replaced]):
            found = {name: OfWeights(name, self._terms.constraints[name])(None) for name in names}
        return {name: self._pass.value_of(name, each, None) for name, each in found.items()}

    def _values(
        self,
        shares: list[Share],
        training: Iterable[Any],
        known: Mapping[str, Tensor],
        totals: dict[str, Totals],
    ) -> tuple[Tensor, Tensor, dict[str, Estimate]]:
        """The flat values, the offsets of their intervals, and the audits' findings."""
        layout, intervals = self._pass.layout, self._pass.intervals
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
                resample_one_batch(self._pass, name, values[name], shares[0])
            elif all(name in each.sums for each in shares):
                total, rows = torch.stack([each.sums[name] for each in shares]).sum(0)
                values[name] = total / rows
                intervals.errors[name] = sum(
                    (each.errors.get(name, MeanError()) for each in shares), MeanError()
                )
                intervals.of_mean(name, values[name])
            elif len(outputs) < batches:
                raise refusal(name, "it states its rows on some batches only", "State them on all.")
            else:
                orders = (outputs, [*outputs[1:], outputs[0]])
                wholes = wholes or [
                    concatenated(
                        each,
                        shares[0].origins,
                        self._pass.lengths,
                        shares[0].input_rows,
                        may_branch=any(it.may_branch for it in shares),
                    )
                    for each in orders
                ]
                values[name] = in_any_order(self._pass, name, wholes, shares[0])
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
        return worse, layout.offsets_of(worse, intervals.found), estimates

    def _audit(
        self, name: str, outputs: list[Any], training: Iterable[Any], device: torch.device
    ) -> Estimate:
        audit = self._terms.infos[name].audit
        assert audit is not None
        # The audit sees the outputs after the pass, when a hook holds the last batch's activation.
        advice = "Return from the model all that its audit needs."
        try:
            with OnOneRank() if sharded_modules() else nullcontext():
                if not self._pass.works_without(self._pass.written, name, outputs[0]):
                    raise refusal(name, LEFT_BEHIND, advice)
                with made_unreadable(self._pass.written), torch.enable_grad(), RandomStream(0, device):
                    return audit(outputs, training)
        except NeedsAllRanks:
            raise refusal(
                name, "it has an audit, which one rank runs, and reads sharded weights", advice
            ) from None


def _without_copies(shares: list[Share]) -> list[Share]:
    """Ranks that all loop over one held-out set would make every interval too narrow."""
    marks = [each.fingerprint and fingerprint([each.fingerprint, each.totals]) for each in shares]
    return [Share() if mark and mark in marks[:rank] else shares[rank] for rank, mark in enumerate(marks)]


class _NoTraining:
    def __iter__(self) -> Iterator[Any]:
        raise ValueError(
            "An audit needs outputs on the training rows too: "
            "judge(outputs, training=(model(batch) for batch in batches))."
        )
