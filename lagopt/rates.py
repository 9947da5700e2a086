"""A classifier's rates, ready to be limited: overall, for each group, or as a gap or a ratio between groups.

Each brings its own surrogate, is unbiased at small batches, and has exact confidence bounds.

>>> import torch
>>> view = Classifier(score=lambda out: out[0], label=lambda out: out[1], group=lambda out: out[2])
>>> output = torch.tensor([[2.0, -1.0, 3.0, 1.0], [1, 1, 1, 0], [0, 0, 1, 1]])
>>> gap(view.positive_rate())(output).value.item(), each_group(view.recall())(output).value.tolist()
(0.5, [0.5, 1.0])
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ._rates import Rate
from ._rates.decisions import Bounded, Decisions, Kind
from ._rates.rate import Across

__all__ = ["Classifier", "each_group", "gap", "mean", "ratio"]


@dataclass(frozen=True)
class Classifier:
    """Where the model's output keeps a classifier's parts. Each is a function of that output.

    A rate is of class 1 if there are two classes, and otherwise a vector over them. `of` picks one class.

    Attributes:
        score: A logit for each row, which decides yes if it is above 0. Or rows by classes, of which the
            highest is chosen.
        label: Each row's class, from 0. Two classes may also be -1 and 1.
        group: Each row's group, as any whole number.
        multiclass: States that a score's columns are classes, of which a row has exactly one. It is needed
            only with no `label`, where they could as well be labels that may hold together.
    """

    score: Callable[[Any], Tensor]
    label: Callable[[Any], Tensor] | None = None
    group: Callable[[Any], Tensor] | None = None
    multiclass: bool = False

    def positive_rate(self, of: int | None = None) -> Rate:
        """The share of rows that get a yes."""
        return self._rate("positive_rate", of)

    def recall(self, of: int | None = None) -> Rate:
        """The share of the class's rows that get a yes."""
        return self._rate("recall", of)

    def precision(self, of: int | None = None) -> Rate:
        """The share of the rows with a yes that are of the class."""
        return self._rate("precision", of)

    def false_positive_rate(self, of: int | None = None) -> Rate:
        """The share of the other classes' rows that get a yes."""
        return self._rate("false_positive_rate", of)

    def accuracy(self) -> Rate:
        """The share of rows that get their own class."""
        return self._rate("accuracy", None)

    def _rate(self, kind: Kind, of: int | None) -> Rate:
        if self.label is None and kind != "positive_rate":
            raise ValueError(f"{kind} needs the labels: Classifier(score=..., label=...).")
        return Rate(Decisions(kind, self.score, self.label, of, self.multiclass), self.group)


def mean(
    value: Callable[[Any], Tensor],
    *,
    low: float = 0.0,
    high: float = 1.0,
    group: Callable[[Any], Tensor] | None = None,
    surrogate: Callable[[Any], Tensor] | None = None,
) -> Rate:
    """The mean of a value that each row has, between `low` and `high`.

    Args:
        group: Each row's group, for `gap`, `ratio` and `each_group`.
        surrogate: A differentiable stand-in for each row, if `value` has no gradient.
    """
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"A mean needs finite numbers with low < high, not {low} and {high}.")
    return Rate(Bounded(value, surrogate, low, high), group, (low, high))


def gap(rate: Rate, *, groups: int | None = None) -> Rate:
    """The highest rate of a group less the lowest. Limit it with `at_most`.

    Args:
        groups: States that the groups are 0 to `groups - 1`. A `Lagrangian` needs it for more than 32.
    """
    return _across("gap", rate, groups)


def ratio(rate: Rate, *, groups: int | None = None) -> Rate:
    """The lowest rate of a group over the highest. Limit it with `at_least`. `groups` is as for `gap`."""
    compared = _across("ratio", rate, groups)
    if rate.range is not None and rate.range[0] < 0:
        raise ValueError("A ratio needs values that are never negative. Limit their gap instead.")
    return compared


def each_group(rate: Rate, *, groups: int | None = None) -> Rate:
    """The rate of each group, in the order of their numbers. `groups` is as for `gap`."""
    return _across("each_group", rate, groups)


def _across(across: Across, rate: Rate, groups: int | None) -> Rate:
    if not isinstance(rate, Rate) or rate.across is not None:
        raise ValueError(f"{across} takes one plain rate, as in {across}(view.recall()).")
    if rate.group is None:
        raise ValueError(f"{across} needs each row's group: give group= to the Classifier or the mean.")
    if groups is not None and not (isinstance(groups, int) and groups > 0):
        raise ValueError(f"groups is how many there are, a whole number above 0, not {groups!r}.")
    return replace(rate, across=across, groups=groups)
