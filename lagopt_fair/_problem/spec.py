"""The problem that a form of z has to solve, and the stages that lead to it: read, split, code, state."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from lagopt import RandomStream, with_limit

from .._features.task import Rows, Task
from .._precision import for_training
from .._terms.adversary import GroupLimit
from .._terms.gap import Gap
from .choice import FormName, chosen_form
from .coding import CodedTable, code_table
from .config import Config
from .own_columns import OwnColumns
from .reading import read_sample
from .split import SEALED_SHARE, split_sample
from .terms import Terms


@dataclass(frozen=True)
class ProblemSpec:
    """All that training may know. Of the sealed rows, that is only their number.

    Attributes:
        random: The stream to draw first weights from. The terms have drawn theirs from it.
        training: On the `device`, as are the `held_out` rows.
        frame: The `own_columns` of the training rows, and then of the held-out ones.
        label_values: For each class of the label, its value as y has it. For a number, each bin's mean.
        sealed_counts: The sealed persons to expect, groups by classes.
        sealed_share: Of the table's rows. It is None for a sampled table, where the share is not fixed.
        risk_share: The share of `1 - confidence` that this fit's certificates may spend together.
    """

    config: Config
    form: FormName
    terms: Terms
    seed: int
    random: RandomStream
    device: torch.device
    training: Rows
    held_out: Rows
    own_columns: OwnColumns
    frame: pd.DataFrame
    label_values: NDArray[Any]
    sealed_counts: Tensor
    sealed_share: float | None
    risk_share: float = 1.0

    @property
    def task(self) -> Task:
        return self.training.task

    def at(self, limits: Mapping[str, float]) -> Self:
        """The same with new terms, and with these limits changed. They are named as in `terms`."""
        objectives, stated = copy.deepcopy(self.terms)
        changed = [with_limit(each, limits[each.name]) if each.name in limits else each for each in stated]
        return replace(self, terms=Terms(objectives, changed))


@for_training()
def state_problem(
    config: Config, seed: int, X: Any, y: Any = None, sensitive_features: Any = None
) -> tuple[ProblemSpec, CodedTable]:
    """Check the settings and every row. Nothing is trained."""
    device = config.usable_device()
    random = RandomStream(seed, device)
    with random:  # Before the table, so that a bad limit need not wait for a long read.
        terms = Terms.of(config.objective, config.limits, config.confidence)
    form = chosen_form(config, terms)
    sample = read_sample(config, X, y, sensitive_features)
    certified = [each for each in terms.limits if isinstance(each, GroupLimit if form == "levels" else Gap)]
    split = split_sample(sample, config, terms, seed, certified=certified, takes_numbers=form == "levels")
    table = code_table(split, config)
    spec = ProblemSpec(
        config=config,
        form=form,
        terms=terms,
        seed=seed,
        random=random,
        device=device,
        training=table.training.to(device),
        held_out=table.held_out.to(device),
        own_columns=table.own_columns,
        frame=table.frame.iloc[np.concatenate([table.split.training, table.split.held_out])],
        label_values=table.label_values,
        sealed_counts=_expected_counts(table.sealed),
        sealed_share=SEALED_SHARE if table.is_whole else None,
    )
    return spec, table


def _expected_counts(sealed: Rows) -> Tensor:
    """A person with rows in several groups is shared equally between them."""
    task = sealed.task
    if not len(sealed):
        return torch.zeros_like(task.counts)
    persons_and_groups = torch.stack([sealed.person, sealed.group]).unique(dim=1)
    _, person, groups_of_person = persons_and_groups[0].unique(return_inverse=True, return_counts=True)
    weights = 1 / groups_of_person[person].float()
    sizes = torch.bincount(persons_and_groups[1], weights, minlength=len(task.groups))
    # The classes' shares come from the training rows: the sealed rows' labels must influence nothing.
    return sizes[:, None] * task.counts / task.counts.sum(1, keepdim=True).clamp(min=1)
