"""Limits on the gap that any classifier on z can have between two groups."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from lagopt import Estimate, Measurement

from .._evidence.certificate import Certificate, certify, least_bounds
from .._evidence.sample import Sample
from .._features import Groups
from .._model.encoder import Encoded, mean_rate
from .guesser import GroupLimit, mean_of_counted

# Between laws that differ a little, TV is about 0.4 sqrt(chi-square), and chi-square about 8 I(z; u).
_TV_PER_ROOT_CHI_SQUARE = 0.4
_CHI_SQUARE_PER_NAT = 8.0
_GRAIN_A_DIMENSION = 1.0
_EMPHASIS = 0.03
_FORECASTS = 3


class ParityGap(GroupLimit):
    """The largest difference between two groups in the rate of any decision that is made from z.

    `FairEncoder` certifies it on rows that influenced no choice. Training, and the verdict of a bare
    `Problem`, use a forecast of that certificate, which has three parts: the groups' true distance, the
    grain of a mixture of few densities, which grows as exp(rate), and a term for the sample's size. One
    multiplier prices the first two together, and so chooses the rate.

    The arguments are those of `Leakage`.
    """

    registered_as = "parity_gap"
    kind = "certified"
    unit = "share"

    sealed_counts: Tensor | None = None  # The rows expected for the certificate, groups by classes.
    risk_share = 1.0  # The share of `1 - confidence` that the next certificate may spend.
    caution = 0.0  # Added to the forecast, for the luck of the certificate's rows.
    balance: Tensor

    @property
    def risk(self) -> float:
        return (1 - self.confidence) * self.risk_share

    def prepare(self, output: Encoded) -> None:
        refuse_continuous(self, output.task.groups)
        super().prepare(output)
        sealed = output.task.counts / 2 if self.sealed_counts is None else self.sealed_counts
        self.counts = self.strata.of_counts(sealed).clamp(min=1.0)
        pairs = 1 - torch.eye(self.counts.shape[1])
        inverse_counts = (1 / self.counts[:, :, None] + 1 / self.counts[:, None, :]) * pairs
        least = least_bounds(self.counts, self.risk)
        self.least = min(float(least.max()), self.limit)
        rooms = (min(self.limit, 1.0) - least).clamp(min=1e-3)
        self.room = float(rooms.min())
        # What share of the room a unit of chi-square uses up, and of that, a unit of grain.
        self.price = (_TV_PER_ROOT_CHI_SQUARE / self.room) ** 2
        self.grain_price = (
            _GRAIN_A_DIMENSION
            * output.z.shape[1]
            * float((inverse_counts * (_TV_PER_ROOT_CHI_SQUARE / rooms) ** 2).max())
        )
        trained = self.strata.counts.clamp(min=1.0)
        self.register_buffer("balance", (trained.mean() / trained).float(), persistent=False)
        self.luck = min(0.25 * math.sqrt(float(inverse_counts.max())), 0.25 * self.room)
        self.ideal = self.least + self.room / 2
        self.headroom = self.luck + self.caution

    def __call__(self, output: Encoded, /) -> Measurement:
        group, stratum, counted = self.strata.place(output)
        ratios = self.guesser.log_ratios(output.z, stratum)
        # The leakage if all groups were of one size, since a small group counts the same in a gap.
        own = ratios.gather(1, group[:, None])[:, 0] - ratios.logsumexp(1) + math.log(ratios.shape[1])
        leakage, _, rows = mean_of_counted(own * self.balance[stratum, group], counted)

        # Past where it would fill the room, exp(rate) goes on as a line, so that no step can explode.
        rate = mean_rate(output)
        bend = rate.clamp(max=math.log1p(1 / self.grain_price))
        grain = bend.exp() * (1 + rate - bend) - 1

        leaked, grainy = self.price * _CHI_SQUARE_PER_NAT * leakage, self.grain_price * grain
        # The tangent of the square root where the room is used up: a line keeps the batches' noise unbiased.
        value = self.least + self.room * (1 + leaked + grainy) / 2
        # Past one dimension the adversary's gradient is mostly noise, and at full weight drowns the rest.
        emphasis = 1.0 if output.z.shape[1] == 1 else _EMPHASIS
        return Measurement(value, self.room * (emphasis * leaked + grainy) / 2, rows)

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        """Forecast the certificate from samples of its size, drawn from the rows that tuning may see."""
        pool = Sample.joined([self.strata.sample(validation), self.strata.sample(training)])
        pool = pool.one_row_a_person()
        forecasts = [self._forecast(pool) for _ in range(_FORECASTS)]
        forecast = sum(forecasts) / len(forecasts)
        high = forecast + min(self.luck + self.caution, max(0.0, 2 * (forecast - self.least)))
        return Estimate(forecast, forecast, min(1.0, high))

    def certificate(self, outputs: Iterable[Encoded], most_rows: int | None = None) -> Certificate:
        """The bound on these rows. It is a promise only if they influenced nothing about the encoder."""
        rows = self.strata.sample(outputs).one_row_a_person()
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


def gaps_among(terms: Iterable[object]) -> list[ParityGap]:
    return [term for term in terms if isinstance(term, ParityGap)]


def refuse_continuous(gap: ParityGap, groups: Groups) -> None:
    if (name := groups.continuous) is not None:
        raise ValueError(
            f"'{gap.name}' compares groups, and {name!r} is kept continuous, which rules out any gap. Limit "
            f"the leakage instead, or cut the column with --cut {name}=EDGE (cuts= in Python)."
        )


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
