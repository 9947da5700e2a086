"""The typed base of constraints, and limits on plain functions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

from torch import Tensor, nn

from .._inspection import TermInfo, Wrapper, inspect_term
from .._protocols import Audited, Constraint, Estimate, Hints, Measurement, Output_contra, Sense
from .._solution import on_cpu
from .hints import Hinted, inherited

Output = TypeVar("Output")
AnyConstraint = TypeVar("AnyConstraint", bound=Constraint[Any])


class ConstraintTerm(nn.Module, ABC, Generic[Output_contra]):
    """A constraint whose parameters, but for its adversaries', are trained with the model.

    Set any of the `Hints` on a subclass or an instance.
    """

    sense: Sense = Sense.AT_MOST
    # Types alone: a default would hide a parameter or a submodule of the same name.
    tolerance: float | None
    ideal: float | Tensor | None
    headroom: float | Tensor | None
    falls_with_noise: bool
    needs_rate: bool
    needs_label: bool

    def __init__(self, limit: float | Tensor, *, name: str) -> None:
        super().__init__()
        self.limit = limit
        self.name = name

    @abstractmethod
    def __call__(self, output: Output_contra, /) -> Tensor | Measurement: ...

    def extra_repr(self) -> str:
        return f"{self.name} {self.sense.value} {self.limit}"


@dataclass(frozen=True, eq=False)
class _FunctionConstraint(Hinted, Wrapper, Generic[Output_contra]):
    name: str
    sense: Sense
    limit: float | Tensor
    measure: Callable[[Output_contra], Tensor | Measurement]
    surrogate: Callable[[Output_contra], Tensor] | None
    stated_tolerance: float | None

    def __call__(self, output: Output_contra, /) -> Tensor | Measurement:
        measured = self.measure(output)
        if self.surrogate is None:
            return measured
        if isinstance(measured, Measurement):
            return measured._replace(surrogate=self.surrogate(output))
        return Measurement(measured, self.surrogate(output))

    def parts(self) -> Sequence[object]:
        return [part for part in (self.measure, self.surrogate) if part is not None]

    def hints_from(self, parts: Sequence[TermInfo]) -> Hints:
        """The measure's, but for those that are about a limit in the other direction."""
        info = parts[0]
        hints = inherited(info)
        if info.sense not in (None, self.sense):
            hints = replace(hints, tolerance=None, ideal=None, falls_with_noise=False)
        elif hints.ideal is not None:
            above = on_cpu(hints.ideal) - on_cpu(self.limit)
            if ((above < 0) if self.sense is Sense.AT_LEAST else (above > 0)).any():
                hints = replace(hints, ideal=None)
        return hints if self.stated_tolerance is None else replace(hints, tolerance=self.stated_tolerance)


class _AuditedFunctionConstraint(_FunctionConstraint[Output_contra]):
    def audit(self, validation: Iterable[Output_contra], training: Iterable[Output_contra]) -> Estimate:
        return cast("Audited[Output_contra]", self.measure).audit(validation, training)


def _kind_for(measure: object) -> type[_FunctionConstraint[Any]]:
    return _AuditedFunctionConstraint if inspect_term(measure).audit else _FunctionConstraint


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
        measure: Gives the value, a scalar or a tensor. Its adversaries, audit and hints are kept.
        limit: A number, or a tensor that broadcasts to the value's shape.
        name: Its key in `solution.constraints`; "constraint_0" and so on by position if left out.
        surrogate: A differentiable stand-in, for a `measure` that has no gradient.
        tolerance: The violation that still counts as met, in place of the solver's default.
    """
    return _kind_for(measure)(name, Sense.AT_MOST, limit, measure, surrogate, tolerance)


def at_least(
    measure: Callable[[Output], Tensor | Measurement],
    limit: float | Tensor,
    *,
    name: str = "",
    surrogate: Callable[[Output], Tensor] | None = None,
    tolerance: float | None = None,
) -> Constraint[Output]:
    """The constraint `measure(output) >= limit`. The arguments are those of `at_most`."""
    return _kind_for(measure)(name, Sense.AT_LEAST, limit, measure, surrogate, tolerance)


def equal_to(
    measure: Callable[[Output], Tensor | Measurement],
    limit: float | Tensor,
    *,
    name: str = "",
    surrogate: Callable[[Output], Tensor] | None = None,
    tolerance: float | None = None,
) -> Constraint[Output]:
    """The constraint `measure(output) == limit`. The arguments are those of `at_most`."""
    return _kind_for(measure)(name, Sense.EQUAL, limit, measure, surrogate, tolerance)


def with_limit(constraint: AnyConstraint, limit: float | Tensor, *, name: str | None = None) -> AnyConstraint:
    """A copy of a constraint at another limit, and under another name if given. The two share their weights.

    >>> import torch
    >>> with_limit(at_most(torch.sum, 1.0, name="budget"), 2.0).limit
    2.0
    """
    changed = copy.copy(constraint)
    try:
        # Only the new copy is written to, as a frozen dataclass's own __init__ does it.
        if limit is not constraint.limit:
            object.__setattr__(changed, "limit", limit)
        if name not in (None, constraint.name):
            object.__setattr__(changed, "name", name)
    except AttributeError:
        raise ValueError(
            f"The limit or the name of '{constraint.name}' is read-only, so it cannot be changed."
        ) from None
    return changed
