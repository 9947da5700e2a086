"""A constraint such as the absolute value of a gap looks worse on a batch than on all rows.

Training would then chase the batches' noise. So such a constraint is noticed, and trained as `Cuts`. They
only steer training: no verdict rests on them.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import SHAPE_ERRORS, combine, count_rows, has_rows, leaves_of, tensors_in
from .._evaluation.observer import Observer
from .._evaluation.variables import Unreadable
from .._layout import Layout, measure
from .._protocols import Measurement
from .cuts import WEIGHT, Cuts, OnRows, Rows, joined, length

_MOST_ENTRIES, _ROWS_OF_A_CUT = 2**18, 4_096
_FEWEST_BATCHES, _MOST_BATCHES, _FIRST_CUTS, _COMPARED = 4, 64, 8, 16
_LEAST_SHARE = 0.05  # of the limit, for a bias that matters


class BatchBias:
    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        """`names` are those that may be biased."""
        self._layout, self._open = layout, list(names)
        self._cuts: dict[str, Cuts] = {}
        self._batch_rows = self._checks = 0
        self._last: dict[str, Tensor] = {}

    @property
    def has_cuts(self) -> bool:
        return bool(self._cuts)

    def corrected(self, found: list[Measurement], output: object) -> list[Measurement]:
        if self._open:
            self._batch_rows = max(self._batch_rows, count_rows(output))
        if not self._cuts:
            return found
        by_name, self._last = dict(zip(self._layout.constraints, found, strict=True)), {}
        for name, cuts in self._cuts.items():
            with suppress(*SHAPE_ERRORS):  # The batch does not join the cuts' rows, and is measured alone.
                by_name[name], self._last[name] = cuts.on(self._on_rows(name, output), _rows_in(output))
        return list(by_name.values())

    def step(self) -> None:
        for name, values in self._last.items():
            self._cuts[name].step(values)

    def count_check(self) -> bool:
        """Returns whether there is anything to `review` at this check."""
        self._checks += 1
        return bool(self._cuts or self._to_examine())

    def _to_examine(self) -> list[str]:
        return list(self._open) if self._checks.bit_count() == 1 else []  # at checks 1, 2, 4, 8 and so on

    @torch.no_grad()
    def review(self, outputs: Iterable[Any]) -> dict[str, Tensor]:
        """At a check, with the judged outputs. Returns what training follows on them, where that is cuts."""
        template, rows = _shuffled_rows(outputs, self._read_by_any)
        if (size := min(self._batch_rows, length(rows) // _FEWEST_BATCHES)) < 1:
            return {}
        starts = range(0, min(length(rows) - size + 1, _MOST_BATCHES * size), size)
        batches = [_part(rows, start, size) for start in starts]
        for name in self._to_examine():
            try:
                is_settled = self._examine(name, self._on_rows(name, template), batches)
            except SHAPE_ERRORS:
                is_settled = True  # It reads more than the rows.
            if is_settled:
                self._open.remove(name)
        found = {}
        for name, cuts in self._cuts.items():
            with suppress(*SHAPE_ERRORS):
                constraint, limit = self._on_rows(name, template), self._entries(name, self._layout.limit)
                value = constraint(rows).value
                found[name] = cuts.judged(constraint, rows, value)
                if (cuts.sign * (value - limit) > 0).any():
                    sample = _part(rows, 0, max(_ROWS_OF_A_CUT, WEIGHT * size))
                    if cuts.offer(constraint, sample, batches[:_COMPARED], _tolerance(cuts, limit)):
                        # The new cut covers this violation. NaN keeps it from also tightening the limit.
                        found[name] = torch.full_like(value, torch.nan)
        return found

    def _examine(self, name: str, constraint: OnRows, batches: Sequence[Rows]) -> bool:
        """Give it cuts if it is biased. Returns whether to stop looking, as for a total or all pairs."""
        (once, small), (twice, large) = (_with_size(constraint, joined(n * [batches[0]])) for n in (1, 2))
        if large > 3 * small or not torch.allclose(once, twice, rtol=0.1, atol=1e-6, equal_nan=True):
            return True
        layout = self._layout
        sign, limit, is_off = (
            self._entries(name, each) for each in (layout.sign, layout.limit, layout.off | layout.equality)
        )
        values = torch.stack([constraint(each).value for each in batches]).to(sign)
        excess = sign * (values - constraint(joined(batches)).value)
        bias = excess.nanmean(0)
        noise = (excess - bias).square().nanmean(0).sqrt()
        least = torch.maximum(noise / len(batches) ** 0.5, _LEAST_SHARE * limit.abs())
        if not ((bias > least.clamp(min=1e-6)) & ~is_off).any():
            return False
        # The batches' noise scatters them over the pieces that lie near, such as both signs of a gap.
        cuts = Cuts(sign, torch.hypot(bias, noise).nan_to_num(1.0).clamp(min=1e-12))
        for index in (
            excess.reshape(len(batches), -1)
            .nan_to_num(-torch.inf)
            .amax(1)
            .argsort(descending=True)[:_FIRST_CUTS]
        ):
            cuts.offer(constraint, batches[index], batches[:_COMPARED], _tolerance(cuts, limit))
        if cuts.rows:
            self._cuts[name] = cuts
        return bool(cuts.rows)

    def _read_by_any(self, output: object) -> list[bool]:
        """Which parts some constraint cannot do without."""
        rows = _rows_in(output)

        def works(name: str, without: int) -> bool:
            with suppress(*SHAPE_ERRORS):
                self._on_rows(name, output)([None if at == without else it for at, it in enumerate(rows)])
                return True
            return False

        names = [name for name in (*self._open, *self._cuts) if works(name, -1)]
        return [it is not None and not all(works(name, at) for name in names) for at, it in enumerate(rows)]

    def _on_rows(self, name: str, template: object) -> OnRows:
        return partial(_measured, partial(measure, name, self._layout.constraints[name]), template)

    def _entries(self, name: str, flat: Tensor) -> Tensor:
        return flat[self._layout.slices[name]].reshape(self._layout.shapes[name])

    def state_dict(self) -> dict[str, Any]:
        cuts = {name: vars(each) for name, each in self._cuts.items()}
        return {"open": self._open, "cuts": cuts, "counts": (self._batch_rows, self._checks)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open, (self._batch_rows, self._checks) = state["open"], state["counts"]
        self._cuts = {name: Cuts(**each) for name, each in state["cuts"].items()}


def _tolerance(cuts: Cuts, limit: Tensor) -> Tensor:
    return 0.25 * torch.minimum(cuts.noise, torch.where(limit == 0, cuts.noise, limit.abs()))


def _shuffled_rows(outputs: Iterable[Any], wanted: Callable[[Any], list[bool]]) -> tuple[object, Rows]:
    """One output, and the rows of all, or of the first if they would take much memory."""
    output, parts, entries = None, [], 0
    is_wanted: list[bool] = []
    for output in outputs:
        is_wanted = is_wanted or wanted(output)
        own = [each if keeps else None for each, keeps in zip(_rows_in(output), is_wanted, strict=False)]
        width = max(1, sum(each[:1].numel() for each in own if each is not None))
        kept = _part(own, 0, (_MOST_ENTRIES - entries) // width)
        parts.append([None if each is None else each.detach().clone() for each in kept])
        entries += width * length(kept)
        if length(kept) < length(own):
            break
    whole = joined(parts)
    order = torch.randperm(length(whole), generator=torch.Generator().manual_seed(0))
    return output, [None if each is None else each[order.to(each.device)] for each in whole]


def _part(rows: Rows, start: int, size: int) -> Rows:
    return [None if each is None else each[start : start + size] for each in rows]


def _rows_in(output: object) -> Rows:
    rows = count_rows(output)
    return [
        each if type(each) is Tensor and each.layout is torch.strided and has_rows(each, rows) else None
        for each in leaves_of(output)
    ]


def _measured(constraint: Any, template: object, rows: Rows) -> Measurement:
    remaining = iter(rows)

    def filled(leaves: Sequence[Any]) -> object:
        is_constant = leaves[0] is None or isinstance(leaves[0], str | nn.Parameter)
        found = next(remaining, None)
        return found if found is not None else leaves[0] if is_constant else Unreadable()

    found: Measurement = constraint(combine([template], filled))
    return found


class _Largest(Observer):
    entries = 1

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        self.entries = max([self.entries, *(each.numel() for each in tensors_in(result))])


def _with_size(constraint: OnRows, rows: Rows) -> tuple[Tensor, int]:
    """The value, and the size of the largest tensor on the way to it."""
    largest = _Largest()
    return largest.call(constraint, rows).value.float(), largest.entries
