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

    def __call__(self, output: object, checked: bool) -> Cells:
        decided, chance = _decided(self.score(output))
        rows, classes = decided.shape
        label = None if self.label is None else _one_hot(self.label(output), decided, checked)
        if self.kind == "accuracy":
            assert label is not None
            right, soft = ((each * label).sum(1, keepdim=True) for each in (decided, chance))
            ones = torch.ones_like(right)
            return Cells(right, ones, soft, ones, ones)
        if self.of is not None and not 0 <= self.of < classes:
            raise ValueError(f"There is no class {self.of}: the score has classes 0 to {classes - 1}.")
        first = 1 if self.of is None else self.of
        which = slice(None) if self.of is None and classes > 2 else slice(first, first + 1)
        decided, chance = decided[:, which], chance[:, which]
        label, ones = None if label is None else label[:, which], decided.new_ones(rows, decided.shape[1])
        if self.kind == "positive_rate":
            return Cells(decided, ones, chance, ones, ones, label)
        assert label is not None
        if self.kind == "precision":
            return Cells(label, decided, label, chance, ones)
        counts = label if self.kind == "recall" else 1 - label
        return Cells(decided, counts, chance, counts, counts)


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
    """Rows by classes: 1 for the class that is chosen, and each class's probability."""
    if isinstance(score, Tensor) and score.dim() == 2 and score.shape[1] > 1:
        logits = _widened(score)
    else:
        _require_logit(score := one_for_each_row(score, "score"))
        logits = torch.stack([torch.zeros_like(score := _widened(score)), score], 1)
    # A tie goes to the first class, so a score of 0 is a no.
    chosen = logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1], device=logits.device)
    decided = chosen.to(logits).masked_fill(logits.isnan().any(1, keepdim=True), torch.nan)
    return decided, logits.softmax(1)


def _one_hot(label: Tensor, like: Tensor, checked: bool) -> Tensor:
    label, classes = one_for_each_row(label, "label", len(like)), like.shape[1]
    if classes == 2 and checked and (label == -1).any() and (label == 0).any():
        raise ValueError("The labels have -1, 0 and perhaps 1, but the score has two classes.")
    if classes == 2 and label.is_signed():
        label = label.masked_fill(label == -1, 0)
    member = label[:, None] == torch.arange(classes, device=label.device)
    if checked and not member.any(1).all():
        raise ValueError(
            f"A label is {label[~member.any(1)][0].item()}, but the score has the classes 0 to {classes - 1}."
        )
    return member.to(like)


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
