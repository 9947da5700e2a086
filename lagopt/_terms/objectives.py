"""The typed base of objectives, and weighted sums of terms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from .._evaluation import Outputs, on_all_rows, watched
from .._inspection import TermInfo, inspect_term
from .._protocols import Estimate, Hints, Measurement, Objective, Output_contra
from .hints import Hinted, inherited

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


class _WeightedSum(Hinted, ObjectiveTerm[Output_contra]):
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

    def hints_from(self, parts: Sequence[TermInfo]) -> Hints:
        hints = [inherited(part) for part in parts]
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
        for (weight, _), part in zip(self.terms, inspect_term(self).parts, strict=True):
            each = part.audit(validation, training) if part.audit else _plain_estimate(part, validation)
            found.append(each if weight >= 0 else each._replace(low=each.high, high=each.low))
        value, low, high = (self._weighted([each[part] for each in found]) for part in range(3))
        return Estimate(value, low, high)


def _plain_estimate(part: TermInfo, outputs: Iterable[Any]) -> Estimate:
    if not isinstance(outputs, Outputs):
        outputs = Outputs(lambda output: output, outputs, torch.device("cpu"))
    name = "a part of the sum"
    (found,) = on_all_rows({name: watched(part, name)}, outputs)[1].values()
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
