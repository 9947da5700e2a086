"""The objective, and what a leakage or a gap trains against. The audit alone says whether it is met."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from torch import Tensor, nn

from lagopt import Adversary, ConstraintTerm, Measurement

from ..._features.task import Task
from ..._networks import perceptron
from ..._terms.adversary import GroupAdversary, GroupLimit
from ..._terms.encoded import Encoded
from ..._terms.gap import Gap
from ..._terms.strata import Strata
from .chain import Moved


@dataclass(frozen=True, eq=False)
class Change:
    """The mean cost of a cell's move. The `weights` of the columns add up to 1."""

    weights: Tensor

    def __call__(self, output: Moved, /) -> Tensor:
        return (output.change * self.weights).sum(1).mean()


class Forecast(ConstraintTerm[Moved]):
    """A limit by the laws' own guess p(g | t) of a moved row's group, with r_g = p(g | t) / p(g):

        leakage = the mean of the sum over g of p(g | t) ln r_g
        gap     = the sum of the two largest of the groups' means of max(0, 1 - r_g)

    Each of those means is how far a group's law is from that of all rows. Its `limit` is the tightened one.
    """

    limit: float
    ideal = 0.0

    def __init__(self, stated: GroupLimit, task: Task, held_out_share: float) -> None:
        super().__init__(0.0, name=stated.name)
        self.is_gap = isinstance(stated, Gap)
        self.strata = Strata(task, stated.of, stated.given, stated.name)
        held_out = self.strata.counts * held_out_share
        self.limit = self._tightened(stated.limit, NormalDist().inv_cdf(stated.confidence), held_out)

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        """The tightened limit is itself a guess, so it is not worth more steps to hit it exactly."""
        return 0.1 * self.limit if math.isfinite(self.limit) else 0.0

    def _tightened(self, limit: float, z: float, held_out: Tensor) -> float:
        """Inside the limit by the width that the audit's interval is expected to have."""
        if self.is_gap:
            smallest = held_out[held_out > 0].sort().values[:2].clamp(min=1.0)
            width = z * math.sqrt(float((0.25 / smallest).sum()))
        else:
            width = z * math.sqrt(2 * limit / max(float(held_out.sum()), 1.0))
        return limit if math.isinf(limit) else max(limit - width, limit / 10)

    def __call__(self, output: Moved, /) -> Measurement:
        posterior, log_shares = output.log_posterior.exp(), self.strata.log_shares
        shares = posterior.new_zeros(len(posterior), log_shares.shape[1]).index_add(
            1, self.strata.coarser, posterior
        )
        if self.is_gap:
            return Measurement((1 - shares / log_shares.exp()).relu().mean(0).topk(2).values.sum())
        return Measurement((shares * ((shares + 1e-12).log() - log_shares)).sum(1).mean(), rows=len(shares))


class WithinClasses(Forecast):
    """The laws know nothing of the label, so odds and opportunity train against an adversary, in nats."""

    adversary: GroupAdversary | None

    def __init__(self, stated: GroupLimit, task: Task, held_out_share: float) -> None:
        super().__init__(stated, task, held_out_share)
        if self.is_gap:  # As for two Gaussians, the smaller of which has this share of a stratum.
            share = float(self.strata.log_shares.exp().amin(1).mean())
            self.limit = math.pi * share * (1 - share) * self.limit**2
        self.register_module("adversary", None)

    def prepare(self, output: Encoded) -> None:
        if self.adversary is None:
            self.adversary = GroupAdversary(self.strata, output.z.shape[1], _small_network, steps=1)

    def adversaries(self) -> list[Adversary[Encoded]]:
        return [] if self.adversary is None else [self.adversary]

    def __call__(self, output: Moved, /) -> Measurement:
        assert self.adversary is not None
        return self.adversary.information(output)


def _small_network(n_inputs: int, n_outputs: int) -> nn.Module:
    return perceptron(n_inputs, 32, n_outputs)
