"""A table's coding, and its rows as tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._features import Groups, Label, Schema


class Task:
    """How a table is coded, and how many training rows each group has of each class.

    Attributes:
        counts: Groups by classes; one class if there is no label.
    """

    def __init__(self, schema: Schema, groups: Groups, label: Label | None, counts: Tensor) -> None:
        self.schema = schema
        self.groups = groups
        self.label = label
        self.counts = counts

    @classmethod
    def learn(cls, X: pd.DataFrame, sensitive: Sequence[str], y: pd.Series[Any] | None = None) -> Task:
        """Learn the coding from training rows, for use in a `Problem` of your own."""
        groups = Groups.learn(X[list(sensitive)])
        label = None if y is None else Label.learn(y)
        classes = None if label is None or y is None else label.encode(y)
        counts = count_rows(groups, label, groups.encode(X), classes)
        return cls(Schema.learn(X.drop(columns=list(sensitive))), groups, label, counts)

    def rows(self, X: pd.DataFrame, y: pd.Series[Any] | None = None) -> Rows:
        """Code a table that holds the feature columns and the sensitive ones."""
        classes = None if self.label is None or y is None else self.label.encode(y)
        return self.coded(X, self.groups.encode(X), classes)

    def coded(self, X: pd.DataFrame, group: Any, classes: Any = None, person: Any = None) -> Rows:
        """Code the feature columns, beside groups, classes and persons that are numbered already."""
        flags, categories, bins = map(torch.from_numpy, self.schema.encode(X))
        return Rows(
            group=torch.as_tensor(group),
            label=None if classes is None else torch.as_tensor(classes),
            person=torch.arange(len(X)) if person is None else torch.as_tensor(person),
            flags=flags,
            categories=categories,
            bins=bins,
            task=self,
        )

    def needed_label(self, by: str) -> Label:
        if self.label is None:
            raise ValueError(f"'{by}' needs a label, and none was given. Pass y, or use --label COL.")
        return self.label


def count_rows(groups: Groups, label: Label | None, group: Any, classes: Any) -> Tensor:
    counts = np.zeros((len(groups), 1 if label is None else len(label.classes)))
    np.add.at(counts, (group, 0 if classes is None else classes), 1)
    return torch.from_numpy(counts)


@dataclass(frozen=True)
class Rows:
    """Coded rows, or one batch of them. Rows with the same `person` are not independent."""

    group: Tensor
    label: Tensor | None
    person: Tensor
    flags: Tensor
    categories: Tensor
    bins: Tensor
    task: Task

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, which: Tensor | slice) -> Rows:
        return replace(self, **{name: tensor[which] for name, tensor in self._tensors()})

    def to(self, device: str | torch.device) -> Rows:
        return replace(self, **{name: tensor.to(device) for name, tensor in self._tensors()})

    def batches(self, size: int = 256, *, shuffle: bool = False) -> Batches:
        """For a Problem's `data=` (shuffled) and `validation=`."""
        return Batches(self, size, shuffle)

    def _tensors(self) -> list[tuple[str, Any]]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))
        return [(name, value) for name, value in named if isinstance(value, Tensor)]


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
