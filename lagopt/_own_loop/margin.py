"""Constraint tightening from the training batches alone, since a loop need not show any other rows."""

import torch
from torch import Tensor

from .._each_row import RowLimits
from .._layout import Layout, or_else

_HELD_OUT_ROWS, _HELD_OUT_STEPS = 2_000, 30
_FAST, _SLOW = 0.03, 0.015
_LEAST, _MOST = 1e-3, 0.5
_RESERVE = 0.15
_LARGEST_JUMP = 30.0
_AUDIT_MARGIN = 0.4


class Margin:
    """How far inside each limit to train, in units of violation:

        error    = noise * sqrt(max(rows / 2000, 1 / 30))
        sampling = 3 * error, of which half is for the verdict's interval, until gap includes that
        amount   = gap + clamp(hypot(sampling, 2 * drift), 0.001 * |limit|, 0.5 * |limit|)

    noise is the standard deviation of a step's value, found from its changes between steps, and rows is how
    many a step has. So error is the standard error on 2,000 held-out rows or, with small batches, on
    the 30 or so that a multiplier follows.
    drift is the part of the value's spread that noise does not explain: the model's own wandering. gap is
    how much worse the judged value is than the training one: from the term's `headroom`, until `set_gap`
    measures it.

    The amount stops short of a term's `ideal`. An equality's amount is the measured gap alone. One from
    `for_each_row` has a margin of its own, and gets only the least amount.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._steps, self._last, self._mean, self._lag, self._noise, self._error, self._spread = (
            torch.zeros_like(layout.limit) for _ in range(7)
        )
        self._measured_gap = torch.full_like(layout.limit, torch.nan)
        self._expected_gap = ((1 + _AUDIT_MARGIN) * or_else(layout.headroom, 0.0)) * ~layout.equality
        size = layout.limit.abs()
        self._least, self._most = _LEAST * size, torch.where(size > 0, _MOST * size, torch.inf)
        self._on_rows = RowLimits(layout.constraints).marked(layout)
        self._room = -(1 - _RESERVE) * layout.violation(or_else(layout.ideal, -layout.sign * torch.inf))

    def amount(self) -> Tensor:
        gap = or_else(self._measured_gap, self._expected_gap)
        drift = ((self._spread - self._noise).relu() * (self._spread + self._noise)).sqrt()
        sampling = torch.where(self._measured_gap.isnan(), 3.0, 1.5) * self._error
        margin = torch.hypot(sampling, 2 * drift).clamp(self._least, self._most)
        amount = torch.where(self._on_rows, self._least, gap + margin)
        return torch.where(self._layout.equality, gap, torch.minimum(amount, self._room))

    def without_spikes(self, values: Tensor) -> Tensor:
        """One wild batch would otherwise set the scale of the multiplier's steps for thousands more."""
        limit = self._layout.limit
        usual = self._noise + (self._mean - limit).abs() + limit.abs()
        reach = torch.where((self._steps > 1) & (usual > 0), _LARGEST_JUMP * usual, torch.inf)
        return values.clamp(limit - reach, limit + reach)

    def add(self, values: Tensor, seen: Tensor, rows: Tensor) -> None:
        """Take in one step's values."""
        self._steps += seen

        def smooth(mean: Tensor, new: Tensor, rate: float) -> None:
            mean.lerp_(torch.where(seen, new, mean), (1 / self._steps.clamp(min=1)).clamp(min=rate))

        # Mean absolute values forget the start sooner than squares. The factors are those of a normal law.
        noise = torch.where(self._steps > 1, 0.886 * (values - self._last).abs(), 0.0)
        smooth(self._noise, noise, _SLOW)
        smooth(self._error, noise * (rows / _HELD_OUT_ROWS).clamp(1 / _HELD_OUT_STEPS, 1.0).sqrt(), _SLOW)
        smooth(self._last, values, 1.0)
        smooth(self._mean, values, _FAST)
        # The mean lags behind a steady approach to the limit, which is no wandering.
        smooth(self._lag, values - self._mean, _FAST)
        smooth(self._spread, 1.253 * (values - self._mean - self._lag).abs(), _SLOW)

    def set_gap(self, judged: Tensor) -> None:
        """A judged value that is better than the training one may be luck, and loosens no inequality."""
        gap = self._layout.sign * (judged - self._mean - self._lag)
        gap = torch.where(self._layout.equality, gap, gap.relu())
        smoothed = or_else((gap + self._measured_gap) / 2, gap)
        self._measured_gap.copy_(
            torch.where(gap.isfinite() & (self._steps > 0), smoothed, self._measured_gap)
        )

    def state(self) -> dict[str, Tensor]:
        names = ("steps", "last", "mean", "lag", "noise", "error", "spread", "measured_gap")
        return {name: getattr(self, f"_{name}") for name in names}
