"""The cells of a classifier's rates, and of the mean of a bounded value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from .rate import Cells, one_for_each_row

Kind = Literal["positive_rate", "recall", "precision", "false_positive_rate", "accuracy"]
Reader = Callable[[Any], Tensor]

_KEEP_VALUES = ("View", "Select", "Slice", "Squeeze", "Unsqueeze", "Reshape", "ToCopy", "Clone", "Alias")
_NO_LOGITS = ("Sigmoid", "Softmax", "LogSigmoid", "LogSoftmax")


@dataclass(frozen=True)
class Decisions:
    kind: Kind
    score: Reader
    label: Reader | None
    of: int | None
    multiclass: bool

    def __call__(self, output: object, checked: bool) -> Cells:
        cells = self._cells(score := self.score(output), output, checked)
        if not checked or score.numel() > len(score):
            return cells
        return cells._replace(like_probability=((score >= 0) & (score <= 1)).reshape(-1, 1))

    def _cells(self, score: Tensor, output: object, checked: bool) -> Cells:
        decided, chance = _decided(score)
        if score.numel() > len(score) and self.label is None and not self.multiclass:
            raise ValueError(
                f"The score has {score.shape[1]} columns, and no label shows what they are. If they are "
                "classes and the highest is chosen, give label= or multiclass=True. If a row can have "
                "several labels, make a Classifier of each column."
            )
        classes = max(2, decided.shape[1])
        if self.of is not None and not 0 <= self.of < classes:
            raise ValueError(f"There is no class {self.of}: the score has classes 0 to {classes - 1}.")
        label = None
        if self.label is not None and (checked or self.kind != "positive_rate"):
            label = _one_hot(self.label(output), decided, checked)
        if self.kind == "accuracy":
            assert label is not None
            right, soft = (_agreement(each, label) for each in (decided, chance))
            return Cells(right, ones := torch.ones_like(right), soft, ones, ones)
        decided, chance = self._of_class(decided), self._of_class(chance)
        label, ones = None if label is None else self._of_class(label), torch.ones_like(decided)
        if self.kind == "positive_rate":
            return Cells(decided, ones, chance, ones, ones, label)
        assert label is not None
        if self.kind == "precision":
            return Cells(label, decided, label, chance, ones)
        counts = label if self.kind == "recall" else 1 - label
        return Cells(decided, counts, chance, counts, counts)

    def _of_class(self, columns: Tensor) -> Tensor:
        if columns.shape[1] == 1:
            return 1 - columns if self.of == 0 else columns
        return columns if self.of is None else columns[:, self.of, None]


@dataclass(frozen=True)
class Bounded:
    value: Reader
    surrogate: Reader | None
    low: float
    high: float

    def __call__(self, output: object, checked: bool) -> Cells:
        values = soft = _widened(one_for_each_row(self.value(output), "value"))[:, None]
        if self.surrogate is not None:
            soft = one_for_each_row(self.surrogate(output), "surrogate", len(values))[:, None].to(values)
            values = values.masked_fill(soft.isnan(), torch.nan)
        if checked and ((values < self.low) | (values > self.high)).any():
            raise ValueError(
                f"A value is outside [{self.low:g}, {self.high:g}], so no bound on the mean would hold. "
                "Clamp it, or state its range with low= and high=."
            )
        ones = torch.ones_like(values)
        return Cells(values.detach(), ones, soft, ones, ones)


def _decided(score: Tensor) -> tuple[Tensor, Tensor]:
    """Rows by classes: 1 for the class that is chosen, and each one's probability. Of two, only class 1's."""
    if not (isinstance(score, Tensor) and score.dim() == 2 and score.shape[1] > 1):
        _require_logit(score := one_for_each_row(score, "score"))
        score = _widened(score)[:, None]
        return (score > 0).to(score).masked_fill(score.isnan(), torch.nan), score.sigmoid()
    score, classes = _widened(score), torch.arange(score.shape[1], device=score.device)
    decided = (score.argmax(1, keepdim=True) == classes).to(score)
    decided = decided.masked_fill(score.isnan().any(1, keepdim=True), torch.nan)
    first = int(len(classes) == 2)
    return decided[:, first:], score.softmax(1)[:, first:]


def _one_hot(label: Tensor, like: Tensor, checked: bool) -> Tensor:
    label, classes = one_for_each_row(label, "label", len(like)), max(2, like.shape[1])
    found = set(label.unique().tolist()) if checked else set()
    if (unknown := found - set(range(classes))) and not (classes == 2 and found <= {-1, 1}):
        raise ValueError(f"The labels have {min(unknown)}, but the score has the classes 0 to {classes - 1}.")
    numbers = 1 if classes == 2 else torch.arange(classes, device=label.device)
    return (label[:, None] == numbers).to(like)


def _agreement(columns: Tensor, label: Tensor) -> Tensor:
    if label.shape[1] == 1:
        return torch.where(label > 0, columns, 1 - columns)
    return (columns * label).sum(1, keepdim=True)


def _require_logit(score: Tensor) -> None:
    """A probability is always above 0, so every row would count as a yes."""
    node: Any = score.grad_fn
    while node is not None and node.name().startswith(_KEEP_VALUES):
        node = node.next_functions[0][0]
    if node is not None and node.name().startswith(_NO_LOGITS):
        raise ValueError(
            "The score is a probability, but the classifier says yes where score > 0. Give the logit, or "
            "torch.logit(probability, eps=1e-6)."
        )


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
