"""Constraint tightening: training is held inside each limit, so that the limit holds where it is judged."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._layout import Layout, or_else
from .validator import Evaluation

_SMOOTHING = 0.3
_LEAST_MARGIN = 1e-3
_AUDIT_MARGIN = 0.4
_RESERVE = 0.15


class Tightening:
    """How far inside each limit to train, in units of violation:

        gap    = shrink(validation_gap, noise) + audit_gap + sampling_margin
        amount = min(gap + max(margin, noise / 2), (1 - reserve) * |limit - ideal|)

    validation_gap is the smoothed excess of the validation data over the training batches, and noise its
    mean absolute change. shrink(x, t) moves x towards 0 by t, as one evaluation may be mostly noise.
    audit_gap is the last audit's excess over the plain value, and sampling_margin the last evaluation's.
    margin grows, and reserve falls, with each missed round.

    A negative gap counts only for an audited limit, whose interval allows for luck. An equality's amount is
    the gap alone.
    """

    def __init__(self, layout: Layout, audited: Tensor) -> None:
        self._layout, self._audited = layout, audited
        zeros = torch.zeros_like(layout.limit)
        self.amount, self._validation_gap, self._noise = zeros.clone(), zeros.clone(), zeros.clone()
        self._sampling_margin = zeros
        self.audit_gap = or_else(layout.headroom, 0.0)
        self._margin = torch.maximum(_LEAST_MARGIN * layout.limit.abs(), _AUDIT_MARGIN * self.audit_gap)
        self._to_ideal = -layout.violation(or_else(layout.ideal, -layout.sign * torch.inf))
        self._reserve = torch.full_like(zeros, _RESERVE)
        self._is_paired = layout.opposite != torch.arange(layout.size, device=zeros.device)
        self._lr_factor = zeros.new_ones(())

    def set_sampling_margin(self, present: Evaluation) -> None:
        """Before the first step, and before each `after_evaluation`. So a checkpoint needs no copy of it."""
        layout = self._layout
        self._sampling_margin = _finite(layout.sign * (present.bounds - present.values)).masked_fill(
            layout.equality, 0.0
        )
        if present.sampling_margin is not None:
            self._update()

    def after_evaluation(self, trained: Tensor, validated: Tensor, lr_factor: float) -> None:
        """Take in the constraints' mean values since the last evaluation, on both kinds of data."""
        gap = self._layout.violation(validated) - self._layout.violation(trained)
        change = _finite(gap - self._validation_gap)
        self._validation_gap += _SMOOTHING * change
        # The noise shrinks with the learning rate, so what was seen at a higher one counts for less now.
        self._noise.mul_((lr_factor / self._lr_factor).clamp(max=1.0)).lerp_(change.abs(), _SMOOTHING)
        self._lr_factor.fill_(lr_factor)
        self._update()

    def after_audit(self, plain: Evaluation, audited: Evaluation) -> None:
        layout = self._layout
        self.audit_gap.copy_(_finite(layout.violation(audited.values) - layout.violation(plain.values)))
        findings = layout.with_entries(
            plain.values, {name: each[0] for name, each in audited.estimates.items()}
        )
        half_width = _finite((audited.values - findings).abs())
        self._margin = torch.maximum(self._margin, _AUDIT_MARGIN * half_width)
        self._update()

    def after_miss(self, excess: Tensor) -> None:
        """A round ended outside some limits, by this much."""
        wider = torch.maximum(1.5 * self._margin, 0.5 * _finite(excess))
        self._margin = torch.where(excess > 0, wider, self._margin)
        self._reserve = torch.where(excess > 0, 0.4 * self._reserve, self._reserve)
        self._update()

    def state(self) -> list[Tensor]:
        return [
            self._validation_gap,
            self.audit_gap,
            self.amount,
            self._noise,
            self._margin,
            self._reserve,
            self._lr_factor,
        ]

    def load(self, state: Sequence[Tensor]) -> None:
        for tensor, saved in zip(self.state(), state, strict=True):
            tensor.copy_(saved)

    def _update(self) -> None:
        gap = self._validation_gap - self._validation_gap.clamp(-self._noise, self._noise) + self.audit_gap
        gap = gap + self._sampling_margin
        amount = torch.where(self._audited, gap, gap.relu()) + torch.maximum(self._margin, 0.5 * self._noise)
        most, opposite = (1 - self._reserve) * self._to_ideal, self._layout.opposite
        # One side of a gap may pass the ideal, as far as the other side leaves room.
        shared = amount - (amount + amount[opposite] - most - most[opposite]).relu() / 2
        amount = torch.where(self._is_paired, shared, torch.minimum(amount, most))
        self.amount = torch.where(self._layout.equality, gap, amount)


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)
