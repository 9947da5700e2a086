"""Limits on a distance between the groups' mean features, with one entry for each pair of groups."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from lagopt import Measurement

from .._evidence.sample import Sample
from .._terms.base import Limit
from .._terms.encoded import Encoded


class PairLimit(Limit):
    """Each pair has its own multiplier, and sits out a batch that has too few rows of either group."""

    kind = "measured"
    first: Tensor
    second: Tensor

    def prepare(self, output: Encoded) -> None:
        groups = output.task.groups
        if groups.continuous is not None:
            raise ValueError(
                f"'{self.name}' compares groups, and {groups.continuous!r} is kept continuous. Cut the "
                "column into groups, or limit the leakage instead."
            )
        self.n_groups = len(groups)
        first, second = torch.triu_indices(self.n_groups, self.n_groups, 1, device=output.z.device)
        self.register_buffer("first", first, persistent=False)
        self.register_buffer("second", second, persistent=False)

    def pair_indices(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each pair's two groups. An audit in float64 may run on another device than training does."""
        return self.first.to(device), self.second.to(device)

    def measured(self, distances: Tensor, counts: Tensor, fewest: int) -> Measurement:
        rows = torch.minimum(counts[self.first], counts[self.second])
        rows = rows * (rows >= fewest)
        # The solver halts at a pair that no held-out batch shows. Let it train on: the audit fails that pair.
        return Measurement(distances * (rows > 0), rows=rows if self.training else rows.clamp(min=1e-6))

    def allowance(self, counts: Tensor, diameter: float) -> Tensor:
        """How far a true distance can lie above the sample's, for all pairs together at the confidence.

        A norm is convex, so the sample's distance is on average no less than the true one. One row moves it
        by at most `diameter / n`, and McDiarmid's inequality does the rest. With no rows it is infinite.
        """
        first, second = self.pair_indices(counts.device)
        inverse = 1 / counts[first] + 1 / counts[second]
        return diameter * (inverse * math.log(len(inverse) / (1 - self.confidence)) / 2).sqrt()


def independent_rows(outputs: Iterable[Encoded]) -> Sample:
    """One row of each person."""
    return Sample.joined(
        [
            Sample(each.mean, each.log_std.exp(), each.rows.group, 0 * each.rows.group, each.rows.person)
            for each in outputs
        ]
    ).one_row_a_person()
