"""A limit on a rate as a solver sees it: linear pieces, each with a multiplier."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtri
from torch import Tensor, nn

from .._inspection import Wrapper, inspect_term
from .._protocols import Constraint, Estimate, Measurement, Sense
from .._solution import ConstraintResult, on_cpu
from ..bounds import corner_risks
from .groups import FREE, places_for, with_new_groups, with_stray_group
from .rate import Rate
from .totals import Array, Sums, Totals, at_best, ends_of, totals_of

_PLACES = 32  # for the groups of a loop, whose rows cannot be seen beforehand
_FORGETTING = 0.02
_MOST_FACTOR = 1e9


def in_pieces(name: str, constraint: Constraint[Any]) -> Constraint[Any]:
    """The pieces of a limit on a rate, for one run. Any other constraint is returned as it is."""
    rate, *surrogate = constraint.parts() if isinstance(constraint, Wrapper) else [None]
    if surrogate or not isinstance(rate, Rate):
        return constraint
    wanted = {"gap": Sense.AT_MOST, "ratio": Sense.AT_LEAST}.get(rate.across or "", constraint.sense)
    if constraint.sense is not wanted:
        raise ValueError(f"'{name}' is a {rate.across}. Limit it with {wanted.name.lower()}.")
    return Pieces(name, constraint, rate, inspect_term(constraint).hints.tolerance)


def _ordered_pairs(count: int) -> tuple[Array, Array]:
    first, second = np.nonzero(1 - np.eye(count))
    return first, second


class Pieces(nn.Module):
    """One piece for each class and each group, or ordered pair of groups.

    With a group's numerator N and denominator D on this batch, and their running means n and d:

        rate  = n / d + (N - D n / d) / d
        gap   = rate_a - rate_b
        ratio = limit + (rate_a - limit * rate_b) / (the larger of the two running rates)

    All are linear in the batch's sums, so a small batch adds noise and no bias, and may lack a group.

    Attributes:
        places: The group that each place stands for. The last is for a group that found none.
        running: n, d, the soft d, and the weight of the batches so far, by places by classes.
    """

    places: Tensor
    running: Tensor

    def __init__(self, name: str, stated: Constraint[Any], rate: Rate, tolerance: float | None) -> None:
        super().__init__()
        self.name, self.sense, self.tolerance = name, stated.sense, tolerance
        self.limit, self._rate, self._are_pairs = stated.limit, rate, rate.across in ("gap", "ratio")
        low, high = {"gap": (0.0, 0.0), "ratio": (1.0, 1.0)}.get(rate.across or "", rate.range or (0.0, 1.0))
        self.ideal = {Sense.AT_MOST: low, Sense.AT_LEAST: high}.get(self.sense)
        known = range(rate.groups or 0) if rate.across else [0]
        self._known, self._is_surveyed = list(known), False
        self._has_probabilities = False
        self._after_call: tuple[Tensor, Tensor] | None = None

    def survey(self, totals: Totals) -> None:
        """Take the groups from the rows that will be judged."""
        self._known, self._is_surveyed = self._known or sorted(totals), True

    def prepare(self, output: object) -> None:
        values = self._rate.read(output, checked=True)[0].values
        count, classes = len(self._known) or _PLACES, values.shape[1]
        if self._are_pairs and count < 2:
            raise ValueError(f"'{self.name}' compares groups, but all rows are of one.")
        self.register_buffer("places", places_for(self._known, count).to(values.device))
        self.register_buffer("running", values.new_zeros(4, count, classes))
        self._pairs = _ordered_pairs(count)
        self.register_buffer("_sides", torch.from_numpy(np.stack(self._pairs)).to(values.device), False)
        sides = (len(self._pairs[0]),) if self._are_pairs else (count,) if self._rate.across else ()
        self._shape = (*sides, *[classes] * (classes > 1))
        if self._rate.across == "each_group" and not self._known and on_cpu(self.limit).numel() > classes:
            raise ValueError(
                f"'{self.name}' has a limit for each group, so state them: each_group(groups=...)."
            )

    def __call__(self, output: object, /) -> Measurement:
        """It changes nothing. `keep` takes the batch into the running means."""
        cells, group = self._rate.read(output, checked=False)
        places = self.places if self._known else with_new_groups(self.places, group)
        member = group[:, None] == places[:-1]
        if self._known and self._rate.across and len(group):
            places = with_stray_group(places, group, member)
        total, rows, soft_total, soft_rows = sums = cells.sums(member)
        hard = torch.cat([sums[:2], sums[3:], torch.ones_like(sums[:1])]).detach()
        running = self.running.to(hard).lerp(hard, _FORGETTING)
        self._after_call = places, torch.where(running.isfinite().all(), running, self.running)
        mean_total, mean_rows, mean_soft_rows = running[:3] / running[3]
        mean = mean_total / mean_rows.clamp(min=1e-30)
        # A group of under one row a batch would make the value jump. Its gradient must keep the full weight.
        value = mean + (total - mean * rows).detach() / mean_rows.clamp(min=1.0)
        value = value.masked_fill(mean_soft_rows == 0, torch.nan)
        soft = (soft_total - mean * soft_rows) / mean_soft_rows.clamp(min=1e-6)
        if self._are_pairs:
            value, soft = self._compared(value, soft, mean)
        return Measurement(value.reshape(self._shape), soft.reshape(self._shape))

    def keep(self) -> None:
        if self._after_call is not None:
            for buffer, new in zip((self.places, self.running), self._after_call, strict=True):
                buffer.copy_(new)

    def _compared(self, value: Tensor, soft: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        a, b = self.get_buffer("_sides")
        if self._rate.across == "gap":
            return value[a] - value[b], soft[a] - soft[b]
        limit = self.limit.to(value) if isinstance(self.limit, Tensor) else max(self.limit, 0.0)
        scale = torch.maximum(mean[a], mean[b]).clamp(min=0.01 * (self._rate.range or (0, 1))[1])
        return limit + (value[a] - limit * value[b]) / scale, (soft[a] - limit * soft[b]) / scale

    def opposite(self, size: int) -> Tensor:
        """For each flat entry, that of the same two groups in the other order, or else itself."""
        entries, count = np.arange(size), len(self._known) or _PLACES
        if self._are_pairs:
            a, b = _ordered_pairs(count)
            entries = entries.reshape(len(a), -1)[b * (count - 1) + a - (a > b)]
        return torch.from_numpy(entries.flatten())

    @property
    def share_of_start(self) -> float:
        """At most one side of a pair binds, and a group is in many pairs, so they start low."""
        return 0.25 / max(1, len(self._known) - 1) if self._are_pairs else 1.0

    def widening(self, confidence: float) -> float:
        """A pair's exact interval over the approximate one that validation rows get."""
        exact, usual = (ndtri(corner_risks(1 - confidence, exact=each)[-1]) for each in (True, False))
        return float(exact / usual) if self._are_pairs else 1.0

    def totals(self, output: object, most_rows: int | None) -> Totals:
        return totals_of(self._rate, output, most_rows)

    def admit(self, totals: Totals) -> None:
        """Give these rows' groups their places, and refuse them if one has none."""
        places = with_new_groups(self.places, torch.tensor(sorted(totals), device=self.places.device))
        if (stray := int(places[-1])) != FREE:
            raise ValueError(f"'{self.name}' has rows of group {stray}, {self._why_no_place()}")
        self.places.copy_(places)
        self._has_probabilities = not self._sums(totals).like_logits.any()

    def _why_no_place(self) -> str:
        if self._rate.groups is not None:
            return f"but groups={self._rate.groups} means those from 0 to {self._rate.groups - 1}."
        if self._is_surveyed:
            return "which the validation rows lack, so its limit cannot be kept. Give them some, or merge it."
        return f"and of {_PLACES} others. Number the groups from 0, and state how many with groups=."

    def estimate(self, totals: Totals, confidence: float | None, *, exact: bool) -> Estimate:
        """Each piece's value and interval. A rate of no rows takes the worse end as its value.

        An unused piece repeats the first used one, so that it cannot change the verdict.
        """
        self.admit(totals)
        sums = self._sums(totals)
        value, low, high = self._ends(sums, confidence, exact)
        value = np.where(np.isnan(value), high if self.sense is Sense.AT_MOST else low, value)
        if self.sense is Sense.EQUAL and not sums.rows[self._used()].all():
            value = np.full_like(value, np.nan)
        ends = np.stack([value, low, high])
        if self._rate.across == "ratio":  # On the slack side it is bounded, as in training.
            ends = np.where(
                ends > 1, 1 + on_cpu(self.limit).clamp(min=0).numpy() * (1 - 1 / ends.clip(1)), ends
            )
        used = self._used_entries()
        if used.any():
            ends[:, ~used] = ends[:, used][:, :1]
        else:
            ends[:] = np.nan  # One group has no gap.
        value, low, high = torch.from_numpy(ends).reshape(3, *self._shape)
        return Estimate(value, low, high)

    def require_rows(
        self, totals: Totals, rows: int, what: str, confidence: float | None, exact: bool
    ) -> None:
        """Refuse a limit that no model could show on these `rows`, which `what` names."""
        self.admit(totals)
        sums, limit, is_floor = self._sums(totals), on_cpu(self.limit), self.sense is Sense.AT_LEAST
        if limit.isinf().all():
            return
        lacking = sums.possible_rows == 0
        if not self._are_pairs:
            lacking &= limit.isfinite().expand(self._shape).reshape(lacking.shape).numpy()
        for place in np.nonzero(lacking.any(1))[0]:
            of_group = f" of group {int(self.places[place])}" if self._rate.across else ""
            raise ValueError(
                f"'{self.name}' cannot be judged: {what} has no row{of_group} that counts for it."
            )
        if confidence is None or self.sense is Sense.EQUAL:
            return

        def excess(log_factor: float) -> float:
            best = at_best(self._rate, sums, is_floor, math.exp(log_factor))
            end = torch.from_numpy(self._ends(best, confidence, exact)[1 if is_floor else 2])
            past = (end.reshape(self._shape) - limit) * (-1 if is_floor else 1)
            return float(past.max()) - (self.tolerance or 0.0)

        if excess(0.0) <= 0:
            return
        remedy = "No number of rows would do"
        if excess(most := math.log(_MOST_FACTOR)) < 0:
            needed = math.ceil(rows * math.exp(brentq(excess, 0.0, most)))
            remedy = f"It needs at least {needed:,} such rows, and several times as many to pass with ease"
        raise ValueError(
            f"'{self.name}' cannot be shown at {confidence * 100:.6g}% confidence on the {rows:,} rows of "
            f"{what}. {remedy}. Loosen the limit, or set confidence=None to judge the bare figure."
        )

    def summary(self, result: ConstraintResult) -> ConstraintResult:
        """The pieces' result as that of the stated limit: a gap or a ratio is its worst pair's."""
        if self._has_probabilities and result.met:
            warnings.warn(
                f"'{self.name}' does not count as met: every score is between 0 and 1, as probabilities are, "
                "and the classifier says yes where score > 0. Give logits, or subtract your threshold.",
                stacklevel=2,
            )
            result = replace(result, met=False)
        if self._rate.across is None:
            return result
        used = torch.from_numpy(self._used_entries())

        def reduced(values: Any, *, adds: bool = False) -> Any:
            if not isinstance(values, Tensor):
                return values
            if not self._are_pairs:
                return values[self.places[:-1].argsort()[: int(used.sum())].to(values.device)]
            values = values[used.to(values.device)] if used.any() else values
            is_gap = self._rate.across == "gap"
            found = (
                values.sum(0) if adds else values.amax(0).relu() if is_gap else values.amin(0).clamp(max=1)
            )
            return found if found.dim() else float(found)

        estimate = result.estimate and Estimate(*map(reduced, result.estimate[:3]))
        return replace(
            result,
            value=reduced(result.value),
            bound=reduced(result.bound),
            multiplier=reduced(result.multiplier, adds=True),
            tolerance=reduced(result.tolerance),
            estimate=estimate,
        )

    def _sums(self, totals: Totals) -> Sums:
        none = np.zeros((len(Sums._fields), self.running.shape[-1]))
        return Sums(*np.stack([totals.get(group, none) for group in self.places[:-1].tolist()], 1))

    def _ends(self, sums: Sums, confidence: float | None, exact: bool) -> Array:
        return ends_of(self._rate, sums, self._pairs, None if confidence is None else 1 - confidence, exact)

    def _used(self) -> Array:
        return (self.places[:-1] != FREE).cpu().numpy()

    def _used_entries(self) -> Array:
        used = self._used()
        return used[self._pairs[0]] & used[self._pairs[1]] if self._are_pairs else used

    def extra_repr(self) -> str:
        return f"{self.name} {self.sense.value} {self.limit}"
