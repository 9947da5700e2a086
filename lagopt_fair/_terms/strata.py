"""The adversary that guesses the group from z."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from lagopt import Adversary

from .._evidence.sample import Sample
from .._features import Groups
from .._model.encoder import Encoded
from .._model.networks import Detector, Network, build, one_hot
from .base import Limit

Given = Literal["nothing", "label", "positive"]


class Guesser(nn.Module):
    """p(u | z, stratum), where the strata are all rows, the label's classes, or the positive class alone.

    The network gives the logits' departure from p(u | stratum). An untrained one so reports about no leakage,
    and a label that depends on the group adds no constant that the encoder cannot remove.

    Attributes:
        counts: Training rows, strata by groups.
    """

    coarser: Tensor
    log_prior: Tensor

    def __init__(self, limit: "GroupLimit", output: Encoded, network: Network | None) -> None:
        super().__init__()
        task = output.task
        self.steps, self.given, self.owner = limit.steps, limit.given, limit.name
        self.positive = 0 if self.given == "nothing" else task.needed_label(limit.name).positive
        self.groups: Groups
        self.groups, coarser = task.groups.project(limit.of or task.groups.columns)
        self.register_buffer("coarser", torch.as_tensor(coarser), persistent=False)
        self.counts = self.by_stratum(task.counts)
        smoothed = self.counts + 0.5
        self.register_buffer("log_prior", (smoothed / smoothed.sum(1, keepdim=True)).log().float())
        n_inputs = output.z.shape[1] + (len(self.counts) if self.given == "label" else 0)
        self.network = build(network or Detector, n_inputs, (), len(self.groups), "adversary")

    def by_stratum(self, counts: Tensor) -> Tensor:
        """A task's counts of groups by classes, as strata by this limit's groups."""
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

    def log_ratios(self, z: Tensor, stratum: Tensor) -> Tensor:
        """log p(u | z, stratum) - log p(u | stratum), rows by groups."""
        log_prior = self.log_prior
        if self.given == "label":
            z, log_prior = torch.cat([z, one_hot(stratum, len(log_prior))], dim=1), log_prior[stratum]
        ratios: Tensor = (self.network(z) + log_prior).log_softmax(1) - log_prior
        return ratios

    def information(self, output: Encoded) -> tuple[Tensor, Tensor | int]:
        """The mean log ratio of the rows' own groups, and how many rows that is."""
        group, stratum, counted = self.place(output)
        own = self.log_ratios(output.z, stratum).gather(1, group[:, None])[:, 0]
        if counted is None:
            return own.mean(), len(own)
        rows = counted.sum()
        return (own * counted).sum() / rows.clamp(min=1), rows

    def loss(self, output: Encoded, /) -> Tensor:
        return -self.information(output)[0]

    def sample(self, outputs: Iterable[Encoded]) -> Sample:
        """The rows that count, gathered for an audit."""
        parts = []
        for output in outputs:
            group, stratum, counted = self.place(output)
            part = Sample(output.mean, output.log_std.exp(), group, stratum, output.rows.person)
            parts.append(part if counted is None else part[counted])
        return Sample.joined(parts)


class GroupLimit(Limit):
    """A limit on what z tells of the groups.

    Args:
        of: The sensitive columns that it is about. By default the intersections of them all.
        adversary: From z (and the one-hot label, for odds) to a logit for each group.
        steps: The adversary's steps for each step of the encoder: D in Song et al. (2019).
    """

    given: ClassVar[Given] = "nothing"
    guesser: Guesser

    def __init__(
        self,
        limit: float,
        *,
        of: str | Sequence[str] = (),
        adversary: Network | None = None,
        steps: int = 1,
        confidence: float = 0.95,
        name: str | None = None,
    ) -> None:
        columns = (of,) if isinstance(of, str) else tuple(of)
        usual_name = f"{self.registered_as}:{'+'.join(columns)}" if columns else None
        super().__init__(limit, confidence=confidence, name=name or usual_name)
        self.of, self.steps = columns, steps
        self._given = [adversary]

    def prepare(self, output: Encoded) -> None:
        if not hasattr(self, "guesser"):
            self.guesser = Guesser(self, output, self._given.pop())

    def adversaries(self) -> list[Adversary[Encoded]]:
        return [self.guesser]
