"""Limits on a mean over rows: the rate, and the accuracy floor."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from lagopt import Adversary, Estimate, Measurement, Sense

from .._evidence.intervals import mean_with_interval
from .._evidence.mixtures import kl_from_prior
from .._networks import Network
from .base import Limit
from .encoded import Encoded, label_targets, mean_rate
from .objectives import LabelLoss


class Rate(Limit):
    """C1 = E KL(q(z | x, u), N(0, I)), in nats: an upper bound on all that z tells of a row."""

    registered_as = "rate"
    kind = "measured"

    def prepare(self, output: Encoded) -> None:
        self.headroom = self._interval_width(0.3 * self.limit, float(output.task.counts.sum()))

    def __call__(self, output: Encoded, /) -> Measurement:
        return Measurement(mean_rate(output), rows=len(output.z))

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        scored = [(kl_from_prior(output.mean, output.log_std), output.rows.person) for output in validation]
        return _mean(scored, self.confidence)


class _Predictor(LabelLoss):
    """The floor's classifier learns as an inner player, so it stays fit while the multiplier is 0."""

    steps = 1

    def loss(self, output: Encoded, /) -> Tensor:
        return self(output)


class Accuracy(Limit):
    """A floor on the share of labels that a classifier on z alone gets right.

    Args:
        classifier: From z to a logit for each class.
    """

    registered_as = "accuracy"
    kind = "measured"
    unit = "share"
    sense = Sense.AT_LEAST
    falls_with_noise = False
    needs_label = True
    ideal = None

    def __init__(
        self,
        limit: float,
        *,
        classifier: Network | None = None,
        confidence: float = 0.95,
        name: str | None = None,
    ) -> None:
        super().__init__(limit, confidence=confidence, name=name)
        self.predictor = _Predictor(classifier)

    def prepare(self, output: Encoded) -> None:
        output.task.needed_label(self.name)
        self.predictor.prepare(output)
        self.headroom = self._interval_width(0.4, float(output.task.counts.sum()))

    def adversaries(self) -> list[Adversary[Encoded]]:
        return [self.predictor]

    def __call__(self, output: Encoded, /) -> Measurement:
        logits, labels = self.predictor.classifier(output.z), output.labels(self.name)
        right = (logits.argmax(1) == labels).float()
        surrogate = -functional.cross_entropy(logits, label_targets(output, self.name))
        return Measurement(right.mean(), surrogate, len(labels))

    @torch.no_grad()
    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        scored = [
            (self.predictor.classifier(output.z).argmax(1) == output.labels(self.name), output.rows.person)
            for output in validation
        ]
        found = _mean(scored, self.confidence)
        # With no mistake among n rows the spread is 0, though the accuracy is not known to be 1.
        faultless = (1 - self.confidence) ** (1 / sum(len(right) for right, _ in scored))
        return found._replace(low=min(float(found.low), faultless))


def _mean(scored: list[tuple[Tensor, Tensor]], confidence: float) -> Estimate:
    scores, persons = (torch.cat(parts).cpu() for parts in zip(*scored, strict=True))
    return mean_with_interval(scores, persons, confidence)
