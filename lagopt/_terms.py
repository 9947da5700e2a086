"""Ready-made terms, and typed bases for terms that hold torch modules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor, nn

from ._protocols import Constraint, Measurement, Objective, Output_contra, Sense

Output = TypeVar("Output")


class ObjectiveTerm(nn.Module, ABC, Generic[Output_contra]):
    """An objective that can be weighted and added: `0.5 * first + second`. Its parameters are trained."""

    @abstractmethod
    def __call__(self, output: Output_contra, /) -> Tensor: ...

    def __mul__(self, weight: float) -> "ObjectiveTerm[Output_contra]":
        return weighted_sum((weight, self))

    def __add__(self, other: Objective[Output_contra]) -> "ObjectiveTerm[Output_contra]":
        return weighted_sum((1.0, self), (1.0, other))

    __rmul__ = __mul__
    __radd__ = __add__


class ConstraintTerm(nn.Module, ABC, Generic[Output_contra]):
    """A constraint whose parameters, but for its adversaries', are trained with the model."""

    sense: Sense = Sense.AT_MOST

    def __init__(self, limit: float | Tensor, *, name: str) -> None:
        super().__init__()
        self.limit = limit
        self.name = name

    @abstractmethod
    def __call__(self, output: Output_contra, /) -> Tensor | Measurement: ...

    def extra_repr(self) -> str:
        return f"{self.name} {self.sense.value} {self.limit}"


class _WeightedSum(ObjectiveTerm[Output_contra]):
    def __init__(self, terms: Sequence[tuple[float, Objective[Output_contra]]]) -> None:
        super().__init__()
        self.terms = tuple(terms)
        self.networks = nn.ModuleList(term for _, term in terms if isinstance(term, nn.Module))

    def __call__(self, output: Output_contra, /) -> Tensor:
        first, *rest = (weight * term(output) for weight, term in self.terms)
        return sum(rest, first)

    def parts(self) -> Sequence[object]:
        return [term for _, term in self.terms]


def weighted_sum(*terms: tuple[float, Objective[Output]]) -> ObjectiveTerm[Output]:
    """One objective from `(weight, objective)` pairs.

    >>> import torch
    >>> weighted_sum((1.0, torch.sum), (0.5, torch.prod))(torch.tensor([2.0, 3.0]))
    tensor(8.)
    """
    if not terms:
        raise ValueError("weighted_sum needs at least one (weight, objective) pair.")
    for weight, _ in terms:
        if not math.isfinite(weight):
            raise ValueError(f"An objective's weight must be a finite number, not {weight}.")
    return _WeightedSum(terms)


@dataclass(frozen=True, eq=False)
class _FunctionConstraint(Generic[Output_contra]):
    name: str
    sense: Sense
    limit: float | Tensor
    measure: Callable[[Output_contra], Tensor | Measurement]
    surrogate: Callable[[Output_contra], Tensor] | None
    tolerance: float | None

    def __call__(self, output: Output_contra, /) -> Tensor | Measurement:
        measured = self.measure(output)
        if self.surrogate is None:
            return measured
        if isinstance(measured, Measurement):
            return measured._replace(surrogate=self.surrogate(output))
        return Measurement(measured, self.surrogate(output))

    def parts(self) -> Sequence[object]:
        return [self.measure, self.surrogate]


def at_most(
    measure: Callable[[Output], Tensor | Measurement],
    limit: float | Tensor,
    *,
    name: str = "",
    surrogate: Callable[[Output], Tensor] | None = None,
    tolerance: float | None = None,
) -> Constraint[Output]:
    """The constraint `measure(output) <= limit`, entry by entry.

    Args:
        measure: Gives the value, a scalar or a tensor.
        limit: A number, or a tensor that broadcasts to the value's shape.
        name: Its key in `solution.constraints`; "constraint_0" and so on by position if left out.
        surrogate: A differentiable stand-in, for a `measure` that has no gradient.
        tolerance: The violation that still counts as met, in place of the solver's default.
    """
    return _FunctionConstraint(name, Sense.AT_MOST, limit, measure, surrogate, tolerance)


def at_least(
    measure: Callable[[Output], Tensor | Measurement],
    limit: float | Tensor,
    *,
    name: str = "",
    surrogate: Callable[[Output], Tensor] | None = None,
    tolerance: float | None = None,
) -> Constraint[Output]:
    """The constraint `measure(output) >= limit`. The arguments are those of `at_most`."""
    return _FunctionConstraint(name, Sense.AT_LEAST, limit, measure, surrogate, tolerance)


def equal_to(
    measure: Callable[[Output], Tensor | Measurement],
    limit: float | Tensor,
    *,
    name: str = "",
    surrogate: Callable[[Output], Tensor] | None = None,
    tolerance: float | None = None,
) -> Constraint[Output]:
    """The constraint `measure(output) == limit`. The arguments are those of `at_most`."""
    return _FunctionConstraint(name, Sense.EQUAL, limit, measure, surrogate, tolerance)
