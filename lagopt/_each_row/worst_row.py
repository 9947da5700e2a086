"""The scalar constraint that stands in for all rows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._batches import tensors_in
from .._inspection import Composed, TermInfo
from .._protocols import Hints, Measurement, Sense
from .constraint import EachRow, limit_of
from .weights import RowWeights


class WorstRow(Composed):
    """The worst row must keep its limit. On a batch, with the terms of `RowWeights`:

        v         = sign * (c - the row's limit)
        value     = limit + sign * mean(w * (v + margin))      estimates the worst row's
        surrogate = mean(pull * s)

    c and s are the rows' values and surrogates. This constraint's multiplier m is learned as any other's,
    and a row's is m * w / rows. So their common scale is found in steps and not in passes over the data.

    Attributes:
        limit: That of all rows. It is 0 if each has its own, and the value is then relative to that.
        noted: The index and v of each call since the last step. Until the step, nothing else has changed.
    """

    def __init__(self, name: str, each: EachRow[Any]) -> None:
        self.name, self.sense, self.each = name, each.sense, each
        self._sign = -1.0 if each.sense is Sense.AT_LEAST else 1.0
        self._limits = limit_of(each).expand(each.rows)
        self.limit = 0.0 if limit_of(each).dim() else float(self._limits[0])
        self.weights = RowWeights(self._limits.isfinite().float())
        self.noted: list[tuple[Tensor, Tensor]] = []

    def parts(self) -> Sequence[object]:
        return [self.each.constraint]

    def hints_from(self, parts: Sequence[TermInfo]) -> Hints:
        return Hints(tolerance=parts[0].hints.tolerance)

    def __call__(self, output: object, /) -> Measurement:
        """Under `torch.no_grad()` the rows may be held-out ones, so it is 0 and calls nothing."""
        if not torch.is_grad_enabled():
            floats = (each for each in tensors_in(output) if each.is_floating_point())
            return Measurement(torch.zeros((), device=next(floats, torch.zeros(())).device), rows=1)
        given, values, surrogates = self.each.read(self.name, output)
        self.move_to(values)
        if given.is_cpu:
            self.each.require_in_range(self.name, given)
        # On a device, the check would wait. There a stray row sits out, until judging refuses it.
        given = given.to(values.device, non_blocking=True)
        index = given.clamp(0, self.each.rows - 1)
        limits, weights = self._limits[index], self.weights.values[index]
        counts = limits.isfinite() & (index == given)
        violation = self._sign * (values - limits)
        self.noted.append((index, torch.where(counts, violation, torch.nan)))
        mean = torch.where(counts, weights * (violation + self.weights.margin), 0.0).mean()
        pull = torch.where(counts, self.weights.pull(weights, violation), 0.0)
        # NaN would mean "no rows", and the batch would not be skipped.
        value = (self.limit + self._sign * mean).nan_to_num(torch.inf, torch.inf, -torch.inf)
        return Measurement(value, (pull * torch.where(counts, surrogates, 0.0)).mean(), len(index))

    def move_to(self, like: Tensor) -> None:
        """To its device, and to its type or else float32."""
        kind = (like.device, torch.promote_types(like.dtype, torch.float32))
        if any((each.device, each.dtype) != kind for each in (self._limits, self.weights.values)):
            with torch.inference_mode(False):
                self._limits = limit_of(self.each).to(*kind).expand(self.each.rows)
            self.weights.load(self.weights.state(), self._limits)
            self.noted = [(index.to(like.device), each.to(self._limits)) for index, each in self.noted]

    def worst(self, values: Tensor) -> Tensor:
        """Its value, from those of all rows. It is NaN if one that has a limit is not finite."""
        limits = limit_of(self.each).to(values).expand_as(values)
        counted = (self._sign * (values - (limits - self.limit)))[limits.isfinite()]
        if not len(counted):
            return values.new_zeros(())
        return self._sign * counted.masked_fill(~counted.isfinite(), torch.nan).max()
