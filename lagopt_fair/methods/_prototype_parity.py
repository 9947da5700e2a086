"""The statistical parity of Zemel et al. (2013)."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lagopt import Estimate, Measurement

from .._networks import one_hot
from .._precision import without_autocast
from .._terms.encoded import Encoded
from ._pairs import PairLimit, independent_rows


class PrototypeParity(PairLimit):
    """The sum over prototypes k of |P(z = k | group a) - P(z = k | group b)|, for a `PrototypeEncoder`.

    It is twice the widest parity gap that a classifier on the drawn prototype can have.
    """

    registered_as = "prototype_parity"
    falls_with_noise = False

    def prepare(self, output: Encoded) -> None:
        if (output.mean < 0).any() or ((output.mean.sum(1) - 1).abs() > 1e-4).any():
            raise ValueError(f"'{self.name}' needs the chances of prototypes. Use a PrototypeEncoder.")
        super().prepare(output)

    def __call__(self, output: Encoded, /) -> Measurement:
        return self.measured(*self._distances(output.mean, output.rows.group), fewest=1)

    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        rows = independent_rows(validation)
        distances, counts = self._distances(rows.mean, rows.group)
        high = (distances + self.allowance(counts, diameter=2.0)).clamp(max=2.0)
        return Estimate(distances, torch.zeros_like(high), high)

    @without_autocast()
    def _distances(self, chances: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
        members = one_hot(group, self.n_groups)
        counts = members.sum(0)
        shares = members.T @ chances / counts.clamp(min=1)[:, None]
        return (shares[self.first] - shares[self.second]).abs().sum(1), counts
