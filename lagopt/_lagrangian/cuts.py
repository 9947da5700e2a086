"""A constraint as a few linear pieces, each a tangent at some fixed rows: a cutting-plane model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._protocols import Measurement

Rows = list[Tensor | None]  # an output's tensors of rows, with None for each other part
OnRows = Callable[[Rows], Measurement]

_MOST_CUTS = 6
_RATE, _LARGEST_ERROR, _LEAST_LOGIT, _FIRST_LOGIT = 0.005, 4.0, -4.0, -1.0
WEIGHT = 16  # a cut's rows for each row that it is evaluated on
_SMOOTHING, _PARALLEL = 0.3, 0.95


@dataclass
class Cuts:
    """With the constraint f, a batch of n rows, and the m detached rows R of a cut, where m is far above n:

        value_k     = f(R) + (m + n) / n * (f(R and the batch) - f(R))      the jackknife's pseudo-value
        surrogate_k = (m + n) / n * f(R and the batch)

    Each is nearly linear in the batch's rows, so noise does not bias it. For the absolute value of a gap they
    are the gap and its negative. Training follows their mixture, whose weights move towards the worst:

        logit_k += 0.005 * (value_k + offset_k - the mixture's) / noise

    offset_k is how much worse the cut is on the judged rows than in training, and noise a batch's error.
    Tensors are cuts by entries, and checkpoints hold the fields by name.
    """

    sign: Tensor
    noise: Tensor
    rows: list[Rows] = field(default_factory=list)
    at_rows: list[Tensor] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)
    offsets: list[Tensor] = field(default_factory=list)
    trained: list[Tensor] = field(default_factory=list)

    def on(self, constraint: OnRows, batch: Rows) -> tuple[Measurement, Tensor]:
        """The mixture, and each cut's value."""
        pieces = (_linearised(constraint, *cut, batch) for cut in zip(self.rows, self.at_rows, strict=True))
        values, surrogates = zip(*pieces, strict=True)
        each, weights = torch.stack(values), self._weights()
        return Measurement((weights * each).sum(0), (weights * torch.stack(surrogates)).sum(0)), each

    def step(self, values: Tensor) -> None:
        self.trained.append(values)
        worse = self.sign * (values + torch.stack(self.offsets))
        error = ((worse - (self._weights() * worse).sum(0)) / self.noise).nan_to_num(0.0)
        logits = torch.stack(self.logits) + _RATE * error.clamp(-_LARGEST_ERROR, _LARGEST_ERROR)
        self.logits = list(logits - logits.amax(0))

    def judged(self, constraint: OnRows, rows: Rows, value: Tensor) -> Tensor:
        """The mixture on the judged rows, plus what all cuts miss of the constraint's `value` there.

        It also sets the offsets, and drops the cuts that have lost their weight.
        """
        values = self._on_many(constraint, rows)
        missed = self.sign * (self.sign * (value - values)).amin(0)
        mixture = (self._weights() * values).sum(0) + missed
        if self.trained:
            offsets = (values - torch.stack(self.trained).nanmean(0)).nan_to_num(0.0, 0.0, 0.0)
            self.offsets, self.trained = list(torch.stack(self.offsets).lerp(offsets, _SMOOTHING)), []
        for index in reversed(range(len(self.rows))):
            if self.logits[index].max() < _LEAST_LOGIT:
                self._drop(index)
        return mixture

    def offer(self, constraint: OnRows, rows: Rows, batches: Sequence[Rows], tolerance: Tensor) -> bool:
        """Add a cut at these rows, if the constraint is worse there than all cuts say.

        It takes the place and the weight of those that rise and fall with it over some `batches`.
        """
        cut = repeated(rows, WEIGHT * length(batches[0]))
        value, logit = constraint(cut).value.detach().to(self.sign), torch.zeros_like(self.sign)
        if not value.isfinite().all():
            return False
        if (
            self.rows
            and not ((self.sign * (value - self._on_many(constraint, rows))).amin(0) > tolerance).any()
        ):
            return False
        pieces = [_linearised(constraint, cut, value, each) for each in batches]
        new, surrogates = (torch.stack(each).to(value) for each in zip(*pieces, strict=True))
        # The surrogate has a kink of its own. On the other side of that, it would push the wrong way.
        if _correlation(new, surrogates) < 0:
            return False
        if self.rows:
            old = torch.stack([self.on(constraint, each)[1] for each in batches], 1)
            alike = [index for index, each in enumerate(old) if _correlation(new, each) > _PARALLEL]
            logit = torch.stack([logit + _FIRST_LOGIT, *(self.logits[index] for index in alike)]).amax(0)
            if len(self.rows) - len(alike) == _MOST_CUTS:
                alike = [int(self._weights().reshape(_MOST_CUTS, -1).amax(1).argmin())]
            for index in reversed(alike):
                self._drop(index)
        self.logits.append(logit)
        self.rows.append(cut)
        self.at_rows.append(value)
        self.offsets.append(torch.zeros_like(value))
        return True

    def _drop(self, index: int) -> None:
        del self.rows[index], self.at_rows[index], self.logits[index], self.offsets[index]

    def _on_many(self, constraint: OnRows, rows: Rows) -> Tensor:
        heavy = (repeated(each, WEIGHT * length(rows)) for each in self.rows)
        return torch.stack([_linearised(constraint, each, constraint(each).value, rows)[0] for each in heavy])

    def _weights(self) -> Tensor:
        return torch.stack(self.logits).softmax(0)


def _linearised(constraint: OnRows, cut: Rows, at_cut: Tensor, batch: Rows) -> tuple[Tensor, Tensor]:
    value, surrogate, _ = constraint(joined([cut, batch]))
    share = 1 + length(cut) / length(batch)
    return at_cut + share * (value.detach() - at_cut), share * (value if surrogate is None else surrogate)


def _correlation(one: Tensor, other: Tensor) -> float:
    """Over the batches, in the entry where it is least."""
    one, other = ((each - each.nanmean(0)).nan_to_num(0.0) for each in (one, other))
    return float(torch.cosine_similarity(one, other, dim=0, eps=1e-30).min())


def repeated(rows: Rows, size: int) -> Rows:
    """Whole copies, until there are at least `size` rows."""
    return joined([rows] * -(-size // length(rows)))


def joined(parts: Sequence[Rows]) -> Rows:
    def join(tensors: Sequence[Any]) -> Tensor | None:
        are_alike = all(each is not None and each.shape[1:] == tensors[0].shape[1:] for each in tensors)
        return torch.cat(list(tensors)) if are_alike else None

    return [join(each) for each in zip(*parts, strict=False)]


def length(rows: Rows) -> int:
    return next((len(each) for each in rows if each is not None), 0)
