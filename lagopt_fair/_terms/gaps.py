"""Limits on the gap that any classifier on z can have between two groups."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from lagopt import Estimate, Measurement

from .._evidence.certificate import Certificate, certify, least_bounds
from .._evidence.sample import Sample
from .._model.encoder import Encoded, kl_from_prior
from .._model.networks import one_hot
from .guesser import GroupLimit

# Between laws that differ a little, TV is about 0.4 sqrt(chi-square), and chi-square about 8 I(z; u).
_TV_PER_ROOT_CHI_SQUARE = 0.4
_CHI_SQUARE_PER_NAT = 8.0
_GRAIN = 1.0
_FORECASTS = 3


class ParityGap(GroupLimit):
    """The largest difference between two groups in the rate of any decision that is made from z.

    `FairEncoder` certifies it on rows that influenced no choice. Training, and the verdict of a bare
    `Problem`, use a forecast of that certificate, which has three parts: the groups' true distance, the
    grain of a mixture of few densities, which grows as exp(rate), and a term for the sample's size. One
    multiplier prices the first two together, and so chooses the rate.

    Attributes:
        sealed_counts: The rows expected for the certificate, groups by classes.
        risk_share: The share of `1 - confidence` that the next certificate may spend.
        caution: Added to the forecast, for the luck of the certificate's rows.
    """

    registered_as = "parity_gap"
    kind = "certified"
    unit = "share"

    sealed_counts: Tensor | None = None
    risk_share = 1.0
    caution = 0.0
    least: Tensor
    inverse_counts: Tensor
    balance: Tensor

    @property
    def risk(self) -> float:
        return (1 - self.confidence) * self.risk_share

    def prepare(self, output: Encoded) -> None:
        super().prepare(output)
        sealed = output.task.counts / 2 if self.sealed_counts is None else self.sealed_counts
        self.counts = self.guesser.by_stratum(sealed).clamp(min=1.0)
        inverse, trained = 1 / self.counts, self.guesser.counts.clamp(min=1.0)
        pairs = (inverse[:, :, None] + inverse[:, None, :]) * (1 - torch.eye(inverse.shape[1]))
        self.register_buffer("inverse_counts", pairs.float(), persistent=False)
        self.register_buffer("least", least_bounds(self.counts, self.risk).float(), persistent=False)
        self.register_buffer("balance", (trained.mean() / trained).float(), persistent=False)
        self.ideal = min(float(self.least.max()), self.limit)
        self.room = max(min(self.limit, 1.0) - self.ideal, 1e-3)
        self.luck = min(0.25 * math.sqrt(float(pairs.max())), 0.25 * self.room)
        self.headroom = self.luck + self.caution

    def __call__(self, output: Encoded, /) -> Measurement:
        group, stratum, counted = self.guesser.place(output)
        log_ratios = self.guesser.log_ratios(output.z, stratum)
        weights = torch.ones_like(log_ratios[:, 0]) if counted is None else counted.float()
        rows = weights.sum()

        # The leakage if all groups were of one size, as small groups count the same in a gap.
        own = (
            log_ratios.gather(1, group[:, None])[:, 0]
            - log_ratios.logsumexp(1)
            + math.log(self.least.shape[1])
        )
        leakage = (own * weights * self.balance[stratum, group]).sum() / rows.clamp(min=1)
        rate = kl_from_prior(output.mean, output.log_std).mean()
        grain = _GRAIN * rate.detach().clamp(max=20.0).exp()
        chi_square = _CHI_SQUARE_PER_NAT * leakage + grain * self.inverse_counts.max() * rate

        with torch.no_grad():
            members = (one_hot(stratum, len(self.least)) * weights[:, None]).T
            ratios = members[:, None, :] * log_ratios.exp().T
            distance = torch.cdist(ratios, ratios, p=1) / (2 * members.sum(1).clamp(min=1)[:, None, None])
            squared = distance.square() + _TV_PER_ROOT_CHI_SQUARE**2 * (grain - _GRAIN) * self.inverse_counts
            value = (squared.sqrt() + self.least).max().clamp(max=1.0)
        return Measurement(value, chi_square * _TV_PER_ROOT_CHI_SQUARE**2 / (2 * self.room), rows)

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        """Forecast the certificate from samples of its size, drawn from the rows that tuning may see."""
        pool = Sample.joined([self.guesser.sample(validation), self.guesser.sample(training)])
        pool = pool.one_row_a_person()
        forecasts = [self._forecast(pool) for _ in range(_FORECASTS)]
        forecast = sum(forecasts) / len(forecasts)
        high = forecast + min(self.luck + self.caution, max(0.0, 2 * (forecast - (self.ideal or 0.0))))
        return Estimate(forecast, forecast, min(1.0, high))

    def certificate(self, outputs: Iterable[Encoded], most_rows: int | None = None) -> Certificate:
        """The bound on these rows. It is a promise only if they influenced nothing about the encoder."""
        rows = self.guesser.sample(outputs).one_row_a_person()
        return certify(rows.at_most(most_rows or len(rows)), self._shape, self.risk)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.counts.shape[0], self.counts.shape[1]

    def _forecast(self, pool: Sample) -> float:
        cell = pool.stratum * self._shape[1] + pool.group
        chosen = [
            pool[cell == index].at_most(round(size))
            for index, size in enumerate(self.counts.flatten().tolist())
        ]
        quick = certify(Sample.joined(chosen), self._shape, self.risk, effort=1 / _FORECASTS)
        return quick.bound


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
