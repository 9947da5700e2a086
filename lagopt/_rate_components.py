"""The rates by name, for a model whose output is `(score, label, group)`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from . import rates
from ._protocols import Constraint
from ._rates import Rate
from ._terms import at_least, at_most


def _part(index: int, output: object) -> Tensor:
    if not (type(output) in (tuple, list) and isinstance(output, tuple | list) and len(output) > index):
        raise ValueError(
            "A rate that is given by name reads a model's output as (score, label, group), not as a "
            f"{type(output).__name__}. For another output, use lagopt.rates.Classifier."
        )
    found: Tensor = output[index]
    return found


def _limited(name: str, side: Callable[..., Constraint[Any]], rate: Rate, limit: float) -> Constraint[Any]:
    return side(rate, limit, name=f"rates.{name}")


_VIEW = rates.Classifier(partial(_part, 0), partial(_part, 1), partial(_part, 2))

accuracy = partial(_limited, "accuracy", at_least, _VIEW.accuracy())
recall = partial(_limited, "recall", at_least, _VIEW.recall())
precision = partial(_limited, "precision", at_least, _VIEW.precision())
positive_rate = partial(_limited, "positive_rate", at_most, _VIEW.positive_rate())
false_positive_rate = partial(_limited, "false_positive_rate", at_most, _VIEW.false_positive_rate())
parity_gap = partial(_limited, "parity_gap", at_most, rates.gap(_VIEW.positive_rate()))
parity_ratio = partial(_limited, "parity_ratio", at_least, rates.ratio(_VIEW.positive_rate()))
