"""Rows under audit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    """Each row's law of z, its group, the stratum within which groups are compared, and whose row it is.

    A representation whose law is not known is its own `mean`, with `std` 0.
    """

    mean: Tensor
    std: Tensor
    group: Tensor
    stratum: Tensor
    person: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Sample]) -> Sample:
        return cls(*(torch.cat(tensors) for tensors in zip(*(vars(p).values() for p in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, which: Tensor | slice) -> Sample:
        return Sample(*(tensor[which] for tensor in vars(self).values()))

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
