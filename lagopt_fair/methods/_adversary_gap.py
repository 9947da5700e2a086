"""The adversary of LAFTR (Madras et al., 2018)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from lagopt import Adversary, Estimate, Measurement

from .._evidence.downstream import widest_gap
from .._networks import Network, build, one_hot
from .._terms.base import Limit
from .._terms.encoded import Encoded
from .._terms.strata import Given, Strata

Notion = Literal["parity", "odds", "opportunity"]

_PULL_TO_ZERO = 0.003
_GIVEN: dict[Notion, Given] = {"parity": "nothing", "odds": "label", "opportunity": "positive"}


class _Splitter(nn.Module):
    """A guess h(z) of the group, between 0 and 1, with one output for each stratum."""

    steps = 1

    def __init__(self, strata: Strata, dimensions: int, network: Network | None) -> None:
        super().__init__()
        self.strata = strata
        self.network = build(network, dimensions, (64, 64), len(strata.counts), "adversary")

    def gap(self, logits: Tensor, output: Encoded) -> Measurement:
        group, stratum, counted = self.strata.place(output)
        guess = logits.gather(1, stratum[:, None])[:, 0].sigmoid()
        cells = one_hot(2 * stratum + group, self.strata.counts.numel())
        if counted is not None:
            cells = cells * counted[:, None]
        counts = cells.sum(0).view(-1, 2)
        means = (guess @ cells).view(-1, 2) / counts.clamp(min=1)
        has_both = counts.amin(1) > 0
        gap = ((means[:, 1] - means[:, 0]) * has_both).sum()
        return Measurement(gap, rows=len(guess) * has_both.any())

    def loss(self, output: Encoded, /) -> Tensor:
        logits: Tensor = self.network(output.z)
        # Under the L1 loss alone, the sigmoid sticks at 0 or 1 for every row, and the adversary sees no more.
        return _PULL_TO_ZERO * logits.square().mean() - self.gap(logits, output).value


class AdversaryGap(Limit):
    """One less the group-normalised L1 loss of an adversary h, which is E[h | group 1] - E[h | group 0].

    It is judged by fresh classifiers on held-out rows, as the adversary itself may have been fooled.

    Args:
        notion: "parity" is over all rows, "opportunity" over the positive class, and "odds" is the sum of
            the gaps within each class.
        adversary: From z to a logit; for odds, to one for each class.
    """

    registered_as = "adversary_gap"
    kind = "audited"
    splitter: _Splitter

    def __init__(
        self,
        limit: float,
        notion: Notion = "parity",
        *,
        adversary: Network | None = None,
        confidence: float = 0.95,
        name: str | None = None,
    ) -> None:
        super().__init__(limit, confidence=confidence, name=name)
        if notion not in _GIVEN:
            raise ValueError(f"The notion must be one of {', '.join(_GIVEN)}, not {notion!r}.")
        self.notion, self.needs_label = notion, notion != "parity"
        self._given = [adversary]

    def prepare(self, output: Encoded) -> None:
        groups = output.task.groups
        if len(groups) != 2 or groups.continuous is not None:
            raise ValueError(
                f"LAFTR's adversary tells two groups apart, and there are {len(groups)}. Merge them into "
                "two, or use edwards_storkey or FairEncoder, which take any number."
            )
        if self._given:
            strata = Strata(output.task, (), _GIVEN[self.notion], self.name)
            self.splitter = _Splitter(strata, output.z.shape[1], self._given.pop())

    def adversaries(self) -> list[Adversary[Encoded]]:
        return [self.splitter]

    def __call__(self, output: Encoded, /) -> Measurement:
        return self.splitter.gap(self.splitter.network(output.z), output)

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        rows, n_strata = self.splitter.strata.sample(validation), len(self.splitter.strata.counts)
        drawn = replace(rows, mean=rows.draw(), std=torch.zeros_like(rows.std), stratum=0 * rows.stratum)
        confidence = 1 - (1 - self.confidence) / n_strata
        found = [widest_gap(drawn[rows.stratum == each], confidence) for each in range(n_strata)]
        value, low, high = (
            sum(float(part) for part in parts) for parts in list(zip(*found, strict=True))[:3]
        )
        return Estimate(value, low, high)
