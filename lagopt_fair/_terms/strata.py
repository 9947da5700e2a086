"""Which groups a limit compares, and among which rows."""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from .._evidence.sample import Sample
from .._features.task import Task
from .encoded import Encoded

Given = Literal["nothing", "label", "positive"]


class Strata(nn.Module):
    """Groups are compared among all rows, within each class of the label, or within the positive class.

    Attributes:
        counts: Training rows, strata by groups.
        log_shares: log p(group | stratum).
    """

    coarser: Tensor
    log_shares: Tensor

    def __init__(self, task: Task, columns: Sequence[str], given: Given, owner: str) -> None:
        super().__init__()
        self.given, self.owner = given, owner
        self.positive = 0 if given == "nothing" else task.needed_label(owner).positive
        self.groups, coarser = task.groups.project(columns or task.groups.columns)
        self.register_buffer("coarser", torch.as_tensor(coarser), persistent=False)
        self.counts = self.of_counts(task.counts)
        smoothed = self.counts + 0.5
        self.register_buffer(
            "log_shares", (smoothed / smoothed.sum(1, keepdim=True)).log().float(), persistent=False
        )

    def of_counts(self, counts: Tensor) -> Tensor:
        """A task's counts of groups by classes, as strata by these groups."""
        merged = (
            counts.new_zeros(len(self.groups), counts.shape[1]).index_add(0, self.coarser.cpu(), counts).T
        )
        if self.given == "nothing":
            return merged.sum(0, keepdim=True)
        return merged if self.given == "label" else merged[self.positive][None]

    def place(self, output: Encoded) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each row's group and stratum, and which rows count, if not all."""
        group = self.coarser[output.rows.group]
        if self.given == "label":
            return group, output.labels(self.owner), None
        counted = None if self.given == "nothing" else output.labels(self.owner) == self.positive
        return group, torch.zeros_like(group), counted

    def lean(self, output: Encoded) -> Tensor | None:
        return None if self.groups.continuous is None else output.rows.lean

    def sample(self, outputs: Iterable[Encoded]) -> Sample:
        """The rows that count, gathered for an audit."""
        parts = []
        for output in outputs:
            group, stratum, counted = self.place(output)
            part = Sample(
                output.mean, output.log_std.exp(), group, stratum, output.rows.person, self.lean(output)
            )
            parts.append(part if counted is None else part[counted])
        return Sample.joined(parts)
