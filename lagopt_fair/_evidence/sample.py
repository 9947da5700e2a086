"""Rows under audit."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .._features import membership
from .._rowwise import RowWise


@dataclass(frozen=True)
class Sample(RowWise):
    """Each row's law of z, its group, the stratum within which groups are compared, and whose row it is.

    A representation whose law is not known is its own `mean`, with `std` 0. `lean` is that of `Rows`.
    """

    mean: Tensor
    std: Tensor
    group: Tensor
    stratum: Tensor
    person: Tensor
    lean: Tensor | None = None

    @classmethod
    def of(cls, z: Tensor, group: Tensor, stratum: Tensor) -> Sample:
        """Values with no known law, each of another person."""
        return cls(z, torch.zeros_like(z), group, stratum, torch.arange(len(z)))

    @property
    def shape(self) -> tuple[int, int]:
        """How many strata and groups these rows reach."""
        groups = self.group if self.lean is None else self.group + (self.lean > 0)
        return int(self.stratum.max()) + 1, int(groups.max()) + 1

    def log_prior(self) -> Tensor:
        """log p(group | stratum): the guess that needs no z."""
        counts = membership.counts(self.group, self.lean, self.stratum, self.shape)
        return log_shares(counts).to(self.group.device)

    def to(self, device: torch.device) -> Sample:
        return self._mapped(lambda _, tensor: tensor.to(device))

    def draw(self) -> Tensor:
        return torch.addcmul(self.mean, self.std, torch.randn_like(self.mean))

    def folds(self, count: int) -> Tensor:
        """A random fold for each row, the same for all rows of a person."""
        persons, person_of_row = self.person.unique(return_inverse=True)
        folds: Tensor = (torch.randperm(len(persons), device=persons.device) % count)[person_of_row]
        return folds

    def at_most(self, rows: int) -> Sample:
        return self if len(self) <= rows else self[torch.randperm(len(self), device=self.group.device)[:rows]]

    def one_row_a_person(self) -> Sample:
        shuffled = self[torch.randperm(len(self), device=self.group.device)]
        persons, order = shuffled.person.sort(stable=True)
        first = torch.ones_like(persons, dtype=torch.bool)
        first[1:] = persons[1:] != persons[:-1]
        return shuffled[order[first]]


def log_shares(counts: Tensor) -> Tensor:
    smoothed = counts + 1e-3
    return (smoothed / smoothed.sum(1, keepdim=True)).log().float()
