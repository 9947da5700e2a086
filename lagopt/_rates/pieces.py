"""A limit on a rate as a solver sees it: linear pieces, each with a multiplier."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._inspection import Wrapper, inspect_term
from .._protocols import Constraint, Measurement, Sense
from .._solution import on_cpu
from .groups import FREE, slots_for, with_new_groups, with_stray_group
from .rate import Rate
from .totals import Array, Totals

_SLOTS = 32  # for the groups of a loop, whose rows cannot be seen beforehand
_FORGETTING = 0.02
_SLOTS_IN_CHECKPOINTS = "places"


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
        running: n, d, the soft d, and the weight of the batches so far, by slots by classes.
        pairs: The first and the second slot of each ordered pair.
        has_probabilities: Whether all scores that were last judged lay between 0 and 1.
    """

    running: Tensor

    def __init__(self, name: str, stated: Constraint[Any], rate: Rate, tolerance: float | None) -> None:
        super().__init__()
        self.name, self.sense, self.tolerance = name, stated.sense, tolerance
        self.limit, self.rate, self.are_pairs = stated.limit, rate, rate.across in ("gap", "ratio")
        low, high = {"gap": (0.0, 0.0), "ratio": (1.0, 1.0)}.get(rate.across or "", rate.range or (0.0, 1.0))
        self.ideal = {Sense.AT_MOST: low, Sense.AT_LEAST: high}.get(self.sense)
        known = range(rate.groups or 0) if rate.across else [0]
        self._known, self._knows_judged_rows = list(known), False
        self.has_probabilities = False
        self._after_call: tuple[Tensor, Tensor] | None = None

    @property
    def slots(self) -> Tensor:
        """The group in each. The last is for a group that found none."""
        return self.get_buffer(_SLOTS_IN_CHECKPOINTS)

    def set_groups(self, totals: Totals) -> None:
        """Take the groups from the rows that will be judged."""
        self._known, self._knows_judged_rows = self._known or sorted(totals), True

    def prepare(self, output: object) -> None:
        values = self.rate.read(output, checked=True)[0].values
        count, classes = len(self._known) or _SLOTS, values.shape[1]
        if self.are_pairs and count < 2:
            raise ValueError(f"'{self.name}' compares groups, but all rows are of one.")
        self.register_buffer(_SLOTS_IN_CHECKPOINTS, slots_for(self._known, count).to(values.device))
        self.register_buffer("running", values.new_zeros(4, count, classes))
        self.pairs = _ordered_pairs(count)
        self.register_buffer("_sides", torch.from_numpy(np.stack(self.pairs)).to(values.device), False)
        sides = (len(self.pairs[0]),) if self.are_pairs else (count,) if self.rate.across else ()
        self.shape = (*sides, *[classes] * (classes > 1))
        if self.rate.across == "each_group" and not self._known and on_cpu(self.limit).numel() > classes:
            raise ValueError(
                f"'{self.name}' has a limit for each group, so state them: each_group(groups=...)."
            )

    def __call__(self, output: object, /) -> Measurement:
        """It changes nothing. `keep` takes the batch into the running means."""
        cells, group = self.rate.read(output, checked=False)
        slots = self.slots if self._known else with_new_groups(self.slots, group)
        member = group[:, None] == slots[:-1]
        if self._known and self.rate.across and len(group):
            slots = with_stray_group(slots, group, member)
        total, rows, soft_total, soft_rows = sums = cells.sums(member)
        hard = torch.cat([sums[:2], sums[3:], torch.ones_like(sums[:1])]).detach()
        running = self.running.to(hard).lerp(hard, _FORGETTING)
        self._after_call = slots, torch.where(running.isfinite().all(), running, self.running)
        mean_total, mean_rows, mean_soft_rows = running[:3] / running[3]
        mean = mean_total / mean_rows.clamp(min=1e-30)
        # A group of under one row a batch would make the value jump. Its gradient must keep the full weight.
        value = mean + (total - mean * rows).detach() / mean_rows.clamp(min=1.0)
        value = value.masked_fill(mean_soft_rows == 0, torch.nan)
        soft = (soft_total - mean * soft_rows) / mean_soft_rows.clamp(min=1e-6)
        if self.are_pairs:
            value, soft = self._compared(value, soft, mean)
        return Measurement(value.reshape(self.shape), soft.reshape(self.shape))

    def keep(self) -> None:
        if self._after_call is not None:
            for buffer, new in zip((self.slots, self.running), self._after_call, strict=True):
                buffer.copy_(new)

    def _compared(self, value: Tensor, soft: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        a, b = self.get_buffer("_sides")
        if self.rate.across == "gap":
            return value[a] - value[b], soft[a] - soft[b]
        limit = self.limit.to(value) if isinstance(self.limit, Tensor) else max(self.limit, 0.0)
        scale = torch.maximum(mean[a], mean[b]).clamp(min=0.01 * (self.rate.range or (0, 1))[1])
        return limit + (value[a] - limit * value[b]) / scale, (soft[a] - limit * soft[b]) / scale

    def opposite(self, size: int) -> Tensor:
        """For each flat entry, that of the same two groups in the other order, or else itself."""
        entries, count = np.arange(size), len(self._known) or _SLOTS
        if self.are_pairs:
            a, b = _ordered_pairs(count)
            entries = entries.reshape(len(a), -1)[b * (count - 1) + a - (a > b)]
        return torch.from_numpy(entries.flatten())

    @property
    def share_of_start(self) -> float:
        """At most one side of a pair binds, and a group is in many pairs, so they start low."""
        return 0.25 / max(1, len(self._known) - 1) if self.are_pairs else 1.0

    def admit(self, groups: list[int]) -> None:
        """Give each of these groups a slot, and refuse them if one finds none."""
        slots = with_new_groups(self.slots, torch.tensor(groups, device=self.slots.device))
        if (stray := int(slots[-1])) != FREE:
            raise ValueError(f"'{self.name}' has rows of group {stray}, {self._why_no_slot()}")
        self.slots.copy_(slots)

    def _why_no_slot(self) -> str:
        if self.rate.groups is not None:
            return f"but groups={self.rate.groups} means those from 0 to {self.rate.groups - 1}."
        if self._knows_judged_rows:
            return "which the validation rows lack, so its limit cannot be kept. Give them some, or merge it."
        return f"and of {_SLOTS} others. Number the groups from 0, and state how many with groups=."

    def extra_repr(self) -> str:
        return f"{self.name} {self.sense.value} {self.limit}"
