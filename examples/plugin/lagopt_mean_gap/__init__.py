"""A limit on how far any group's mean code lies from the mean of all rows."""

from dataclasses import dataclass

from torch import Tensor

from lagopt import Sense
from lagopt_fair import Encoded


@dataclass(frozen=True)
class MeanGap:
    """For each group, the squared distance from its mean z to the overall mean is at most `limit`.

    It returns a plain tensor, so it is judged once on all held-out rows, and not batch by batch.
    """

    limit: float
    name: str = "mean_gap"
    sense: Sense = Sense.AT_MOST

    def __call__(self, encoded: Encoded, /) -> Tensor:
        member = encoded.rows.membership()
        # A group with no rows in the batch gives 0 / 0, and so sits the step out.
        means = member.T @ encoded.mean / member.sum(0)[:, None]
        return (means - encoded.mean.mean(0)).square().sum(1)
