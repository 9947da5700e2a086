"""The limit that training is held to, so that the stated one holds where it is judged."""

import torch
from torch import Tensor

from .._layout import Layout, or_else

_SMOOTHING = 0.3
_LEAST_MARGIN = 1e-3
_AUDIT_MARGIN = 0.4


class Aim:
    """How far inside each limit training must stay, in units of violation.

    Three things add up: how much worse the validation data is than the training batches, how much worse an
    audit is than the validation data, and a margin for the wobble that remains.
    """

    def __init__(self, layout: Layout, audited: Tensor) -> None:
        self._layout = layout
        self._audited = audited
        zeros = torch.zeros_like(layout.limit)
        self.validation_gap, self.inset = zeros.clone(), zeros.clone()
        self.audit_gap = or_else(layout.headroom, 0.0)
        self.wobble, self.pace = zeros.clone(), zeros.new_ones(())
        self.margin = torch.maximum(_LEAST_MARGIN * layout.limit.abs(), _AUDIT_MARGIN * self.audit_gap)
        self._room = -layout.violation(or_else(layout.ideal, -layout.sign * torch.inf))
        self.reserve = torch.full_like(zeros, 0.15)

    def after_check(self, trained: Tensor, validated: Tensor, pace: float) -> None:
        """Take in the mean violation since the last check, on the training and on the validation data."""
        surprise = (validated - trained - self.validation_gap).nan_to_num(0.0, 0.0, 0.0)
        self.validation_gap += _SMOOTHING * surprise
        # The wobble shrinks with the steps, so what was seen at a higher pace counts for less now.
        self.wobble.mul_((pace / self.pace).clamp(max=1.0)).lerp_(surprise.abs(), _SMOOTHING)
        self.pace.fill_(pace)
        self._update()

    def after_audit(self, validated: Tensor, judged: Tensor, half_width: Tensor) -> None:
        self.audit_gap.copy_((judged - validated).nan_to_num(0.0, 0.0, 0.0))
        torch.maximum(self.margin, _AUDIT_MARGIN * half_width.nan_to_num(0.0, 0.0, 0.0), out=self.margin)
        self._update()

    def after_miss(self, excess: Tensor) -> None:
        """A round ended outside some limits: leave those more room."""
        missed = excess > 0
        wider = torch.maximum(1.5 * self.margin, 0.5 * excess.nan_to_num(0.0, 0.0, 0.0))
        torch.where(missed, wider, self.margin, out=self.margin)
        torch.where(missed, 0.4 * self.reserve, self.reserve, out=self.reserve)
        self._update()

    def memory(self) -> list[Tensor]:
        return [
            self.validation_gap,
            self.audit_gap,
            self.inset,
            self.wobble,
            self.margin,
            self.reserve,
            self.pace,
        ]

    def _update(self) -> None:
        # One check catches the model in mid-wobble, so only the part of a gap that stands out from it counts.
        gap = self.validation_gap - self.validation_gap.clamp(-self.wobble, self.wobble) + self.audit_gap
        # Easy validation rows are luck, and no reason to train past the limit. An audit's interval allows
        # for luck, so there the whole gap counts.
        inset = torch.where(self._audited, gap, gap.relu()) + torch.maximum(self.margin, 0.5 * self.wobble)
        inset = torch.minimum(inset, (1 - self.reserve) * self._room)
        torch.where(self._layout.equality, gap, inset, out=self.inset)
