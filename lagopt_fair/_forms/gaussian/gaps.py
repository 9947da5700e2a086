"""The gap limits as terms: they train against a forecast of the Gaussian certificate."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from lagopt import Estimate, Measurement

from ..._evidence.sample import Sample
from ..._terms.adversary import mean_of_counted
from ..._terms.encoded import Encoded, mean_rate
from ..._terms.gap import Gap, refuse_continuous
from .certificate import Certificate, certify
from .forecast import Forecast

# Past one dimension the adversary's gradient is mostly noise, and at full weight drowns the rate's.
_ADVERSARY_WEIGHT = 0.03
_FORECASTS = 3


@dataclass(frozen=True, eq=False)
class CertificatePlan:
    """The certificate that a gap trains for.

    Attributes:
        sealed_counts: The rows expected for it, groups by classes. By default half of the training rows.
        risk_share: The share of `1 - confidence` that it may spend.
    """

    sealed_counts: Tensor | None = None
    risk_share: float = 1.0


class ParityGap(Gap):
    """The largest difference between two groups in the rate of any decision that is made from z.

    `FairEncoder` certifies it on rows that influenced no choice. Training, and the verdict of a bare
    `Problem`, use a forecast of that certificate, which has three terms: the groups' true distance, the
    error of estimating their laws, which grows as exp(rate), and a term for the sample's size. One
    multiplier weighs the first two together, and so chooses the rate.

    The arguments are those of `Leakage`.
    """

    registered_as = "parity_gap"

    _plan = CertificatePlan()
    forecast: Forecast
    balance: Tensor

    @property
    def risk(self) -> float:
        return (1 - self.confidence) * self._plan.risk_share

    def with_plan(self, plan: CertificatePlan) -> Self:
        """A copy that shares its adversary. The forecast follows the plan from the next `prepare` on."""
        changed = copy.copy(self)
        changed._plan = plan
        return changed

    def prepare(self, output: Encoded) -> None:
        refuse_continuous(self, output.task.groups)
        super().prepare(output)
        sealed = output.task.counts / 2 if self._plan.sealed_counts is None else self._plan.sealed_counts
        counts = self.strata.of_counts(sealed).clamp(min=1.0)
        self.forecast = Forecast.of(counts, self.limit, self.risk, output.z.shape[1])
        trained = self.strata.counts.clamp(min=1.0)
        self.register_buffer("balance", (trained.mean() / trained).float(), persistent=False)
        self.ideal = self.forecast.floor + self.forecast.slack / 2
        self.headroom = self.forecast.margin

    def __call__(self, output: Encoded, /) -> Measurement:
        group, stratum, counted = self.strata.place(output)
        ratios = self.group_adversary.log_ratios(output.z, stratum)
        # The leakage if all groups were of one size, since a small group counts the same in a gap.
        own = ratios.gather(1, group[:, None])[:, 0] - ratios.logsumexp(1) + math.log(ratios.shape[1])
        leakage, _, rows = mean_of_counted(own * self.balance[stratum, group], counted)

        forecast = self.forecast
        of_leakage, of_rate = forecast.terms(leakage, mean_rate(output))
        # sqrt(x) is replaced by its tangent at 1, (1 + x) / 2: a line keeps the batches' noise unbiased.
        value = forecast.floor + forecast.slack * (1 + of_leakage + of_rate) / 2
        weight = 1.0 if output.z.shape[1] == 1 else _ADVERSARY_WEIGHT
        return Measurement(value, forecast.slack * (weight * of_leakage + of_rate) / 2, rows)

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        """Forecast the certificate from samples of its size, drawn from the rows that tuning may see."""
        pool = Sample.joined([self.strata.sample(validation), self.strata.sample(training)])
        pool = pool.one_row_a_person()
        bound = sum(self._quick_bound(pool) for _ in range(_FORECASTS)) / _FORECASTS
        # Near the floor z is almost pure noise, and the bound hardly varies with the rows.
        margin = min(self.headroom, max(0.0, 2 * (bound - self.forecast.floor)))
        return Estimate(bound, bound, min(1.0, bound + margin))

    def certificate(self, outputs: Iterable[Encoded], most_rows: int | None = None) -> Certificate:
        """The bound on these rows. It is a promise only if they influenced nothing about the encoder."""
        rows = self.strata.sample(outputs).one_row_a_person()
        return certify(rows.at_most(most_rows or len(rows)), self._shape, self.risk)

    @property
    def _shape(self) -> tuple[int, int]:
        n_strata, n_groups = self.forecast.counts.shape
        return n_strata, n_groups

    def _quick_bound(self, pool: Sample) -> float:
        cell = pool.stratum * self._shape[1] + pool.group
        chosen = [
            pool[cell == index].at_most(round(size))
            for index, size in enumerate(self.forecast.counts.flatten().tolist())
        ]
        return certify(Sample.joined(chosen), self._shape, self.risk, effort=1 / _FORECASTS).bound


class OddsGap(ParityGap):
    """The largest gap between two groups among the rows of any one class of the label."""

    registered_as = "odds_gap"
    given = "label"
    needs_label = True


class OpportunityGap(ParityGap):
    """The largest gap between two groups among the rows of the positive class."""

    registered_as = "opportunity_gap"
    given = "positive"
    needs_label = True
