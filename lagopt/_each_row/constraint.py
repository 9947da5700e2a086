"""The constraint as a user states it, and its values on one batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._inspection import TermInfo, inspect_term, is_constraint
from .._layout import measure
from .._protocols import Constraint, Hints, Output_contra, Sense
from .._terms.hints import Hinted

Output = TypeVar("Output")

_INDEX_TYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Batch(NamedTuple):
    """One entry for each row of a batch. Only `surrogates` has a gradient."""

    rows: Tensor
    values: Tensor
    surrogates: Tensor


@dataclass(frozen=True, eq=False)
class EachRow(Hinted, Generic[Output_contra]):
    """Holds no state, so that it can serve several runs."""

    name: str
    sense: Sense
    limit: float | Tensor
    constraint: Constraint[Output_contra]
    index: Callable[[Output_contra], Tensor]
    rows: int

    def __call__(self, output: Output_contra, /) -> Tensor:
        raise ValueError(
            "A for_each_row constraint goes straight to a Lagrangian, or to a Problem with model= and data=. "
            "Anywhere else its index would be ignored: use the constraint inside it."
        )

    def parts(self) -> Sequence[object]:
        return [self.constraint]

    def hints_from(self, parts: Sequence[TermInfo]) -> Hints:
        return parts[0].hints

    def read(self, name: str, output: Output_contra) -> Batch:
        """It does not wait for the device, and so leaves the index's range to `require_in_range`."""
        value, surrogate, _ = measure(name, self.constraint, output)
        index = self.index(output)
        if not isinstance(index, Tensor) or index.dtype not in _INDEX_TYPES:
            kind = index.dtype if isinstance(index, Tensor) else type(index).__name__
            raise ValueError(f"The index of '{name}' must be a tensor of integers, not {kind}.")
        for part, each in (("value", value), ("surrogate", surrogate)):
            if each is not None and (index.dim() != 1 or each.shape != index.shape):
                raise ValueError(
                    f"Constraint '{name}' has a {part} of shape {tuple(each.shape)} and an index of shape "
                    f"{tuple(index.shape)}. Both need one number for each row of the batch, as a loss has "
                    "with reduction='none'."
                )
        value = value if value.is_floating_point() else value.float()
        return Batch(index.long(), value.detach(), value if surrogate is None else surrogate)

    def require_in_range(self, name: str, index: Tensor) -> None:
        for end in map(int, index.aminmax()) if len(index) else ():
            if not 0 <= end < self.rows:
                raise ValueError(
                    f"The index of '{name}' has {end:,}, but with rows={self.rows:,} it must lie between 0 "
                    f"and {self.rows - 1:,}. Number the training rows from 0, after any split."
                )


def for_each_row(
    constraint: Constraint[Output], *, index: Callable[[Output], Tensor], rows: int
) -> Constraint[Output]:
    """A limit that every training row must keep, with a multiplier for each row.

    It is judged on all training rows, and never called on validation rows. A step costs as much as its
    batch, however many rows there are. The result's `value` and `multiplier` have an entry for each row.

    Args:
        constraint: From `at_most` or `at_least`, with one value for each row of a batch. Its limit is a
            number, or a tensor of length `rows`.
        index: From the model's output to each row's number in the training data, from 0 to `rows - 1`.
        rows: How many training rows there are.

    >>> from lagopt import at_most
    >>> error = at_most(lambda output: (output[0] - output[1]).abs(), 0.5, name="error")
    >>> for_each_row(error, index=lambda output: output[2], rows=1_000).name
    'error'
    """
    if not is_constraint(constraint) or constraint.sense is Sense.EQUAL:
        raise ValueError("for_each_row takes a constraint from at_most or at_least. For a band, give both.")
    if inspect_term(constraint).audit:
        raise ValueError("for_each_row judges each row's own value, so its constraint cannot have an audit.")
    if not callable(index):
        raise ValueError("index must be a function of the model's output, such as lambda output: output[2].")
    if not isinstance(rows, Integral) or rows < 1:
        raise ValueError(f"rows must be the number of training rows, not {rows!r}.")
    each: EachRow[Any] = EachRow(
        constraint.name, constraint.sense, constraint.limit, constraint, index, int(rows)
    )
    limit_of(each)
    return each


def limit_of(each: EachRow[Any]) -> Tensor:
    """One number, or one for each row."""
    limit = torch.as_tensor(each.limit, dtype=torch.float64, device="cpu").detach()
    if limit.shape not in ((), (each.rows,)):
        raise ValueError(
            f"for_each_row has rows={each.rows:,} and a limit of shape {tuple(limit.shape)}. "
            "Give one limit, or one for each training row."
        )
    return limit
