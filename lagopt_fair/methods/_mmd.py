"""The maximum mean discrepancy of Gretton et al. (2007), as VFAE uses it."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from lagopt import Estimate, Measurement

from .._networks import one_hot
from .._precision import in_float64
from .._terms.encoded import Encoded
from ._pairs import PairLimit, independent_rows

_BLOCK = 512
_MOST_ROWS_A_GROUP = 10_000


class MMD(PairLimit):
    """The squared MMD between each two groups, under the kernel exp(-mean_i (a_i - b_i) ** 2 / 2).

    Each coordinate of z is first standardised, or the encoder would meet any limit by changing its scale.
    A small MMD says that the groups look alike to this one smooth kernel. It bounds neither the leakage
    nor any gap.
    """

    registered_as = "mmd"
    needs_rate = True

    def prepare(self, output: Encoded) -> None:
        super().prepare(output)
        # Train inside the limit by what the audit will add, to spare a repair.
        held_out = (output.task.counts.sum(1) / 4).clamp(1, _MOST_ROWS_A_GROUP).to(output.z)
        if math.isfinite(self.limit):
            allowance = float(self.allowance(held_out, math.sqrt(2)).min())
            self.headroom = self.limit - max(0.0, math.sqrt(self.limit) - allowance) ** 2

    def __call__(self, output: Encoded, /) -> Measurement:
        sums, counts = self._kernel_sums(_standardised(output.z, output.z), output.rows.group)
        return self.measured(self._unbiased(sums, counts), counts, fewest=2)

    @torch.no_grad()
    def audit(self, validation: Iterable[Encoded], training: Iterable[Encoded]) -> Estimate:
        """The training rows set the scale, so that the kernel does not depend on the rows that are judged."""
        rows = independent_rows(validation)
        rows = rows.joined([rows[rows.group == g].at_most(_MOST_ROWS_A_GROUP) for g in range(self.n_groups)])
        z = _standardised(rows.draw(), torch.cat([output.z for output in training]))
        sums, counts = self._kernel_sums(in_float64(z), rows.group)
        sizes = counts.clamp(min=1)
        distances = self._between(sums / (sizes[:, None] * sizes)).clamp(min=0).sqrt()
        high = (distances + self.allowance(counts, math.sqrt(2))).square().clamp(max=2.0)
        return Estimate(self._unbiased(sums, counts).clamp(min=0).minimum(high), torch.zeros_like(high), high)

    def _kernel_sums(self, z: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel summed over all pairs of rows, groups by groups; and each group's rows."""
        members = one_hot(group.to(z.device), self.n_groups).to(z)
        z = z / math.sqrt(z.shape[1])
        half_squares = z.square().sum(1) / 2
        blocks = zip(z.split(_BLOCK), half_squares.split(_BLOCK), members.split(_BLOCK), strict=True)
        sums = [
            own.T @ ((block @ z.T - half[:, None] - half_squares).clamp(max=0).exp() @ members)
            for block, half, own in blocks
        ]
        return torch.stack(sums).sum(0), members.sum(0)

    def _unbiased(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Without each row's kernel with itself, which is 1."""
        itself = counts.diag()
        return self._between((sums - itself) / (counts[:, None] * counts - itself).clamp(min=1))

    def _between(self, means: Tensor) -> Tensor:
        within, (first, second) = means.diagonal(), self.pair_indices(means.device)
        return within[first] + within[second] - 2 * means[first, second]


def _standardised(z: Tensor, like: Tensor) -> Tensor:
    return (z - like.mean(0)) * (like.var(0, correction=0) + 1e-12).rsqrt()
