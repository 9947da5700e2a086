"""A probe for single values that tell of the group, such as a rare category or one tariff's amount."""

import torch
from torch import Tensor

from .._features import membership
from .sample import Sample

_PRIOR_ROWS = (0.3, 3.0, 30.0)
NATS_BEYOND_CHANCE = 4.0


class ExactValues:
    """Corrects another guess by how often each value of a column came with each group:

        p(g | z) is multiplied by (seen(value, g) + k p(g)) / (expected(value, g) + k p(g))

    `expected` is what the guess so far gives the known rows with that value. Trees see a column in a few
    bins, and so miss this. `stopping` picks k, and leaves out a column that tells no more than chance would.

    Args:
        guesses: Log shares of the groups, for the rows of `fitting` and for those of `stopping`.

    Attributes:
        gains: By column, the nats that it added on the rows of `stopping`.
    """

    def __init__(self, fitting: Sample, stopping: Sample, guesses: tuple[Tensor, Tensor]) -> None:
        self._tables: dict[int, tuple[Tensor, Tensor]] = {}
        self.gains: dict[int, float] = {}
        known, scored = guesses
        member = membership.weights(fitting.group, fitting.lean, known.shape[1])
        shares = member.mean(0) + 1e-6
        for column in range(fitting.mean.shape[1]):
            values, place = fitting.mean[:, column].unique(return_inverse=True)
            if len(values) == len(fitting):
                continue
            empty = member.new_zeros(len(values), len(shares))
            seen, expected = (empty.index_add(0, place, each) for each in (member, known.exp()))
            best, before = NATS_BEYOND_CHANCE, _nats(scored, stopping)
            for rows in _PRIOR_ROWS:
                table = values, ((seen + rows * shares) / (expected + rows * shares)).log()
                gain = _nats(_corrected(scored, stopping.mean[:, column], *table), stopping) - before
                if gain > best:
                    best, self._tables[column], self.gains[column] = gain, table, gain
            if column in self._tables:
                known = _corrected(known, fitting.mean[:, column], *self._tables[column])
                scored = _corrected(scored, stopping.mean[:, column], *self._tables[column])

    def refined(self, guess: Tensor, z: Tensor) -> Tensor:
        for column, table in self._tables.items():
            guess = _corrected(guess, z[:, column], *table)
        return guess


def _corrected(guess: Tensor, cells: Tensor, values: Tensor, log_ratios: Tensor) -> Tensor:
    place = torch.searchsorted(values, cells.contiguous()).clamp(max=len(values) - 1)
    return (guess + log_ratios[place] * (values[place] == cells)[:, None]).log_softmax(1)


def _nats(guess: Tensor, rows: Sample) -> float:
    return float(membership.own(guess, rows.group, rows.lean).double().sum())
