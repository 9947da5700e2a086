"""The problem that a form of z has to solve."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from lagopt import RandomStream, inspect_term, with_limit

from .._features.task import Rows, Task
from .coding import CodedTable
from .config import Config
from .own_columns import OwnColumns
from .split import SEALED_SHARE
from .terms import Terms

_MOST_DEVIATIONS = 7.5  # Beyond them, a confidence rounds to 1.


@dataclass(frozen=True)
class ProblemSpec:
    """All that training may know. Of the sealed rows, that is only their number.

    Attributes:
        random: The stream to draw first weights from. The terms have drawn theirs from it.
        training: On the `device`, as are the `held_out` rows.
        read_raw: Copies the training rows, and then the held-out ones, as they were read.
        frame: Their `own_columns`.
        label_values: For each class of the label, its value as y has it. For a number, each bin's mean.
        sealed_counts: The sealed persons to expect, groups by classes.
        table_counts: The same of all persons.
        sealed_share: The least that is sealed of a group. It is None for a sampled table, which has none.
        risk_share: The share of `1 - confidence` that this fit's certificates may spend together.
    """

    config: Config
    form: str
    terms: Terms
    seed: int
    random: RandomStream
    device: torch.device
    training: Rows
    held_out: Rows
    read_raw: Callable[[], pd.DataFrame]
    own_columns: OwnColumns
    frame: pd.DataFrame
    label_values: NDArray[Any]
    sealed_counts: Tensor
    table_counts: Tensor
    sealed_share: float | None
    risk_share: float = 1.0

    @classmethod
    def of(
        cls, config: Config, form: str, terms: Terms, table: CodedTable, seed: int, random: RandomStream
    ) -> Self:
        device = config.usable_device()
        unsealed = np.concatenate([table.split.training, table.split.held_out])
        return cls(
            config=config,
            form=form,
            terms=terms,
            seed=seed,
            random=random,
            device=device,
            training=table.training.to(device),
            held_out=table.held_out.to(device),
            read_raw=partial(table.raw.take, unsealed),
            own_columns=table.own_columns,
            frame=table.frame.iloc[unsealed],
            label_values=table.label_values,
            sealed_counts=_expected_counts(table.sealed) if config.format_1_fit else _sealed_counts(table),
            table_counts=_expected_counts(table.rows),
            sealed_share=SEALED_SHARE if table.is_whole else None,
        )

    @property
    def task(self) -> Task:
        return self.training.task

    @property
    def solver_confidence(self) -> float | None:
        """For a limit with no audit. At one half, an interval has no width.

        The solver takes rows to be independent. If persons have m rows each, a mean's variance is up to
        sum(m^2) / sum(m) times as large, so the confidence is raised to widen the interval by that much.
        """
        if (confidence := self.config.confidence) <= 0.5:
            return None
        unaudited = [each for each in self.terms.limits if inspect_term(each).audit is None]
        rows = self.held_out.person.unique(return_counts=True)[1]
        if not unaudited or rows.max() == 1:
            return confidence
        deviations = stats.norm.ppf(confidence) * (int(rows.square().sum()) / int(rows.sum())) ** 0.5
        if deviations > _MOST_DEVIATIONS:
            raise ValueError(
                f"Persons have too many rows each to judge the limit '{unaudited[0].name}' by rows. Give it "
                "an audit that reads rows.person, or keep fewer rows of each person."
            )
        return float(stats.norm.cdf(deviations))

    def at(self, limits: Mapping[str, float]) -> Self:
        """The same with new terms, and with these limits changed. They are named as in `terms`."""
        objectives, stated = copy.deepcopy(self.terms)
        changed = [with_limit(each, limits[each.name]) if each.name in limits else each for each in stated]
        return replace(self, terms=Terms(objectives, changed))


def _sealed_counts(table: CodedTable) -> Tensor:
    if not table.merges_groups:
        return _expected_counts(table.sealed)
    # How a union's sealed rows fall into its groups is part of what is tested, so it must influence nothing.
    unsealed = _expected_counts(Rows.joined([table.training, table.held_out]))
    return unsealed * (len(table.sealed.person.unique()) / unsealed.sum())


def _expected_counts(rows: Rows) -> Tensor:
    """A person with rows in several groups is shared equally between them."""
    task, n_groups = rows.task, len(rows.task.groups)
    if not len(rows):
        return torch.zeros_like(task.counts)
    pairs = (rows.person * n_groups + rows.group).unique()
    _, person, groups_of_person = (pairs // n_groups).unique(return_inverse=True, return_counts=True)
    sizes = torch.bincount(pairs % n_groups, 1 / groups_of_person[person].float(), minlength=n_groups)
    # The classes' shares come from the training rows: the sealed rows' labels must influence nothing.
    return sizes[:, None] * task.counts / task.counts.sum(1, keepdim=True).clamp(min=1)
