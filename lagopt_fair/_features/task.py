"""A table's coding, and its rows as tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._options import Option, OptionError
from .._rowwise import RowWise
from .._table.alignment import aligned
from .._table.chunks import Chunk
from . import membership
from .attribute import STEPS_BETWEEN_KNOTS
from .groups import Groups
from .label import Label
from .schema import Schema


class Task:
    """How a table is coded, and how many training rows each group has of each class."""

    def __init__(
        self, schema: Schema, groups: Groups, label: Label | None, counts: Tensor | None = None
    ) -> None:
        self.schema = schema
        self.groups = groups
        self.label = label
        n_classes = 1 if label is None else len(label.classes)
        # Groups by classes, with one class if there is no label.
        self.counts = torch.zeros(len(groups), n_classes, dtype=torch.float64) if counts is None else counts

    @classmethod
    def learn(
        cls,
        X: pd.DataFrame,
        sensitive: Sequence[str],
        y: pd.Series[Any] | None = None,
        *,
        continuous: str | None = None,
    ) -> Task:
        """Learn the coding from training rows, for use in a `Problem` of your own."""
        groups = Groups.learn(X[list(sensitive)], continuous=continuous)
        task = cls(
            Schema.learn(X.drop(columns=list(sensitive))), groups, None if y is None else Label.learn(y)
        )
        task.count(task.rows(X, y))
        return task

    def rows(self, X: pd.DataFrame, y: pd.Series[Any] | None = None) -> Rows:
        """Code a table that holds the feature columns and the sensitive ones."""
        classes = None
        if self.label is not None and y is not None:
            classes = self.label.encode(*aligned("X", X, y=y))
        return self.coded(X, X, classes)

    def coded(
        self, X: pd.DataFrame, sensitive: pd.DataFrame | None, classes: Any = None, person: Any = None
    ) -> Rows:
        """Code the features and groups, beside classes and persons that are numbered already.

        With no `sensitive` columns all rows are put in group 0, for an encoder that does not look.
        """
        group = torch.zeros(len(X), dtype=torch.long) if sensitive is None else self.groups.encode(sensitive)
        lean = None if sensitive is None else self.groups.lean(sensitive)
        flags, categories, bins, reals = map(torch.from_numpy, self.schema.encode(X))
        return Rows(
            group=torch.as_tensor(group),
            lean=None if lean is None else torch.from_numpy(lean),
            label=None if classes is None else torch.as_tensor(classes),
            person=torch.arange(len(X)) if person is None else torch.as_tensor(person),
            flags=flags,
            categories=categories,
            bins=bins,
            task=self,
            reals=reals if reals.shape[1] else None,
        )

    def count(self, training: Rows) -> None:
        """Take `counts` from these rows."""
        classes = torch.zeros_like(training.group) if training.label is None else training.label
        n_groups, n_classes = self.counts.shape
        found = membership.counts(training.group, training.lean, classes, (n_classes, n_groups))
        self.counts = found.T.contiguous().cpu()

    def needed_label(self, by: str) -> Label:
        if self.label is None:
            raise no_label(by)
        return self.label


def no_label(needed_by: str) -> ValueError:
    return OptionError(f"'{needed_by}' needs a label, and none was given. Pass ", Option("label"), ".")


@dataclass(frozen=True)
class Rows(RowWise):
    """Coded rows, or one batch of them. They have a length, and can be sliced.

    Attributes:
        group: Each row's group as a number. With a continuous sensitive column, that of the nearest knot.
        label: Each row's class as a number, or None if there is no label.
        person: Rows with the same number are not independent.
    """

    group: Tensor
    label: Tensor | None
    person: Tensor
    flags: Tensor
    categories: Tensor
    bins: Tensor
    task: Task
    lean: Tensor | None = None  # How far each row lies from its knot towards the next.
    reals: Tensor | None = None  # The embeddings, if there are any.

    def membership(self) -> Tensor:
        """u as the networks see it, rows by groups: one-hot, or shared between two neighbouring knots."""
        return membership.weights(self.group, self.lean, len(self.task.groups))

    def to(self, device: str | torch.device) -> Rows:
        return self._mapped(lambda _, tensor: tensor.to(device))

    def batches(self, size: int = 256, *, shuffle: bool = False) -> Batches:
        """For a Problem's `data=` (shuffled) and `validation=`."""
        return Batches(self, size, shuffle)


def coded_chunk(task: Task, chunk: Chunk, person: NDArray[Any] | None = None) -> Rows:
    classes = None if task.label is None or chunk.labels is None else task.label.encode(chunk.labels)
    return task.coded(chunk.frame, chunk.sensitive, classes, person)


def content_of(rows: Rows, with_group: bool) -> NDArray[np.int16]:
    """All that an encoder sees of each row, as one line of numbers."""
    parts = [part for part in (rows.flags, rows.categories, rows.bins, rows.reals) if part is not None]
    if with_group:
        parts.append(rows.group[:, None])
        if rows.lean is not None:
            parts.append(rows.lean[:, None] * STEPS_BETWEEN_KNOTS)
    return torch.cat([part.to(torch.int16) for part in parts], dim=1).cpu().numpy()


@dataclass(frozen=True)
class Batches:
    """Slices of rows that stay on their device. A pass shuffles once, and its batches are of even size."""

    rows: Rows
    size: int
    shuffle: bool

    def __iter__(self) -> Iterator[Rows]:
        rows, total = self.rows, len(self.rows)
        if self.shuffle:
            rows = rows[torch.randperm(total, device=rows.group.device)]
        count = -(-total // self.size)
        for index in range(count):
            yield rows[index * total // count : (index + 1) * total // count]
