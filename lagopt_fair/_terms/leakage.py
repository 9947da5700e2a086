"""Limits on the mutual information between z and the groups."""

import copy
import math
from collections.abc import Iterable
from typing import Self

from lagopt import Estimate, Measurement

from .._evidence.information import KeptProbe, audit_information
from .adversary import GroupLimit
from .encoded import Encoded

# The probes find about _EXCESS * min(1, limit / _LOOSE_LIMIT) nats more than the training adversary.
_EXCESS, _LOOSE_LIMIT = 0.025, 0.1


class Leakage(GroupLimit):
    """C2 = I(z; u), in nats. Trained against an adversary, and judged by fresh probes on held-out rows.

    Args:
        of: The sensitive columns that it is about. By default the intersections of them all.
        adversary: From z (and the one-hot label, for odds) to a logit for each group.
        steps: The adversary's steps for each step of the encoder: D in Song et al. (2019). They are all on
            one batch, so `FairEncoder`'s own solver divides the adversaries' step size by the largest.
        confidence: With which the limit is judged.
    """

    registered_as = "leakage"
    kind = "audited"
    _kept: KeptProbe | None = None
    _headroom: float | None = None

    def with_warm_start(self) -> Self:
        """A copy in which each audit's network goes on from the last one's, also at other limits."""
        changed = copy.copy(self)
        changed._kept = KeptProbe()
        return changed

    def with_headroom(self, headroom: float) -> Self:
        """A copy that shares its adversary, and expects the audit to find this much more than it."""
        changed = copy.copy(self)
        changed._headroom = headroom
        return changed

    @property
    def interval_width(self) -> float:
        # A log-likelihood ratio of mean m has a variance of about 2 m.
        return self._interval_width((2 * self.limit) ** 0.5, float(self.strata.counts.sum()))

    def prepare(self, output: Encoded) -> None:
        super().prepare(output)
        self.headroom = self._expected_excess()

    def _expected_excess(self) -> float:
        """Of the audit over the adversary, from the best evidence: a forecast, the last audit, or a rule."""
        if self._headroom is not None:
            return self._headroom
        if self._kept is not None and self._kept.network is not None:
            return self._kept.excess
        usual = _EXCESS * min(1.0, self.limit / _LOOSE_LIMIT) if math.isfinite(self.limit) else 0.0
        return self.interval_width + usual

    def __call__(self, output: Encoded, /) -> Measurement:
        return self.group_adversary.information(output)

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        return audit_information(
            self.strata.sample(validation),
            self.strata.sample(training),
            self.confidence,
            self.group_adversary,
            self._kept,
        )


class OddsLeakage(Leakage):
    """I_EO = I(z; u | y), in nats."""

    registered_as = "odds_leakage"
    given = "label"
    needs_label = True


class OpportunityLeakage(Leakage):
    """I_EOpp = I(z; u | y = positive), in nats."""

    registered_as = "opportunity_leakage"
    given = "positive"
    needs_label = True
