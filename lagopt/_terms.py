"""Ready-made terms, and typed bases for terms that hold torch modules."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from ._evaluation import Outputs, on_all_rows
from ._inspection import Composed, TermInfo, Wrapper, inspect_term
from ._protocols import Constraint, Estimate, Hints, Measurement, Objective, Output_contra, Sense
from ._solution import on_cpu

Output = TypeVar("Output")
AnyConstraint = TypeVar("AnyConstraint", bound=Constraint[Any])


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


class _Hinted(Composed):
    """Shows the hints of a term that is made of others as its attributes. They are read when asked for."""

    def _hints(self) -> Hints:
        raise NotImplementedError

    tolerance = property(lambda self: self._hints().tolerance)
    ideal = property(lambda self: self._hints().ideal)
    headroom = property(lambda self: self._hints().headroom)
    falls_with_noise = property(lambda self: self._hints().falls_with_noise)
    needs_rate = property(lambda self: self._hints().needs_rate)
    needs_label = property(lambda self: self._hints().needs_label)


def _inherited(info: TermInfo) -> Hints:
    """On a measure that is no constraint, an attribute named `tolerance` or `ideal` means something else."""
    if info.sense is not None or isinstance(info.term, _Hinted):
        return info.hints
    hints = replace(info.hints, tolerance=None)
    return hints if info.audit else replace(hints, ideal=None, headroom=None)


class _WeightedSum(_Hinted, ObjectiveTerm[Output_contra]):
    def __init__(self, terms: Sequence[tuple[float, Objective[Output_contra]]]) -> None:
        super().__init__()
        self.terms = tuple(terms)
        self.networks = nn.ModuleList(term for _, term in terms if isinstance(term, nn.Module))

    def __call__(self, output: Output_contra, /) -> Any:
        found: list[Any] = [term(output) for _, term in self.terms]
        if not any(isinstance(each, Measurement) for each in found):
            return self._weighted(found)
        found = [each if isinstance(each, Measurement) else Measurement(each) for each in found]
        surrogate = None
        if any(each.surrogate is not None for each in found):
            surrogate = self._weighted(
                [each.value if each.surrogate is None else each.surrogate for each in found]
            )
        # Means over different rows do not add up to a mean.
        rows = found[0].rows if len(found) == 1 else None
        return Measurement(self._weighted([each.value for each in found]), surrogate, rows)

    def parts(self) -> Sequence[object]:
        return [term for _, term in self.terms]

    def _weighted(self, values: Sequence[Any]) -> Any:
        first, *rest = (weight * value for (weight, _), value in zip(self.terms, values, strict=True))
        return sum(rest, first)

    def _hints(self) -> Hints:
        hints = [_inherited(inspect_term(term)) for _, term in self.terms]
        sizes = [abs(weight) for weight, _ in self.terms]
        rises_with_all = all(weight >= 0 for weight, _ in self.terms)

        def total(values: Sequence[Any]) -> Any:
            scaled = [size * value for size, value in zip(sizes, values, strict=True) if value is not None]
            return sum(scaled) if scaled else None

        ideals = [each.ideal for each in hints]
        return Hints(
            tolerance=total([each.tolerance or None for each in hints]),
            ideal=total(ideals) if rises_with_all and all(each is not None for each in ideals) else None,
            headroom=total([each.headroom for each in hints]),
            falls_with_noise=rises_with_all and all(each.falls_with_noise for each in hints),
            needs_rate=any(each.needs_rate for each in hints),
            needs_label=any(each.needs_label for each in hints),
        )


class _AuditedSum(_WeightedSum[Output_contra]):
    def audit(self, validation: Iterable[Output_contra], training: Iterable[Output_contra]) -> Estimate:
        """Each end of the sum's interval takes the matching end of every part's."""
        found = []
        for weight, term in self.terms:
            audit = inspect_term(term).audit
            each = _plain_estimate(term, validation) if audit is None else audit(validation, training)
            found.append(each if weight >= 0 else each._replace(low=each.high, high=each.low))
        value, low, high = (self._weighted([each[part] for each in found]) for part in range(3))
        return Estimate(value, low, high)


def _plain_estimate(term: Objective[Any], outputs: Iterable[Any]) -> Estimate:
    if not isinstance(outputs, Outputs):
        outputs = Outputs(lambda output: output, outputs, torch.device("cpu"))
    (found,) = on_all_rows({"a part of the sum": term}, outputs)[1].values()
    return Estimate(found, found, found)


def weighted_sum(*terms: tuple[float, Objective[Output]]) -> ObjectiveTerm[Output]:
    """One objective from `(weight, objective)` pairs. It keeps their adversaries, audits and hints.

    >>> import torch
    >>> weighted_sum((1.0, torch.sum), (0.5, torch.prod))(torch.tensor([2.0, 3.0]))
    tensor(8.)
    """
    if not terms:
        raise ValueError("weighted_sum needs at least one (weight, objective) pair.")
    for weight, _ in terms:
        if not math.isfinite(weight):
            raise ValueError(f"An objective's weight must be a finite number, not {weight}.")
    return (_AuditedSum if any(inspect_term(term).audit for _, term in terms) else _WeightedSum)(terms)


@dataclass(frozen=True, eq=False)
class _FunctionConstraint(_Hinted, Wrapper, Generic[Output_contra]):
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

    def _hints(self) -> Hints:
        """The measure's, but for those that are about a limit in the other direction."""
        info = inspect_term(self.measure)
        hints = _inherited(info)
        if info.sense not in (None, self.sense):
            hints = replace(hints, tolerance=None, ideal=None, falls_with_noise=False)
        elif hints.ideal is not None:
            above = on_cpu(hints.ideal) - on_cpu(self.limit)
            if ((above < 0) if self.sense is Sense.AT_LEAST else (above > 0)).any():
                hints = replace(hints, ideal=None)
        return hints if self.stated_tolerance is None else replace(hints, tolerance=self.stated_tolerance)


class _AuditedFunctionConstraint(_FunctionConstraint[Output_contra]):
    def audit(self, validation: Iterable[Output_contra], training: Iterable[Output_contra]) -> Estimate:
        audit = inspect_term(self.measure).audit
        assert audit is not None
        return audit(validation, training)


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

    >>> with_limit(at_most(torch.sum, 1.0, name="budget"), 2.0).limit
    2.0
    """
    changed = copy.copy(constraint)
    try:
        # Only the new copy is written to, as a frozen dataclass's own __init__ does it.
        object.__setattr__(changed, "limit", limit)
        if name not in (None, constraint.name):
            object.__setattr__(changed, "name", name)
    except AttributeError:
        raise ValueError(
            f"The limit or the name of '{constraint.name}' is read-only, so it cannot be changed."
        ) from None
    return changed
