"""From the names and numbers that a user states to an objective and constraints."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import nn

from lagopt import Component, Constraint, Objective, find_component, inspect_term, with_limit

from .._networks import in_float32
from .._options import Option, OptionError
from .._terms.adversary import GroupLimit
from .._terms.base import Limit
from .._terms.encoded import Encoded
from .._terms.gap import Gap, gaps_among
from .._terms.objectives import Reconstruction

Objectives = str | Mapping[str, float] | Objective[Encoded]
Limits = Mapping[str, float] | Sequence[Constraint[Encoded]]

PAPERS_LIMITS = {"rate": 10.0, "leakage": 0.1}

_LIMITS_BY_CRITERION = (
    "Demographic parity is 'parity_gap', equalised odds 'odds_gap', and equal opportunity 'opportunity_gap'."
)


class Terms(NamedTuple):
    """New objectives with their weights, and new limits, for one fit."""

    objectives: Sequence[tuple[float, Objective[Encoded]]]
    limits: Sequence[Constraint[Encoded]]

    @classmethod
    def of(cls, objectives: Objectives, limits: Limits | None, confidence: float) -> "Terms":
        constraints = constraints_of(limits, confidence)
        few_nats = any(gap.limit < 1 for gap in gaps_among(constraints))
        terms = cls(weighted_objectives(objectives, few_nats), constraints)
        for term in terms.all:
            if isinstance(term, nn.Module) and list(term.parameters()):
                in_float32(term)
        return terms

    @property
    def all(self) -> list[object]:
        return [*(term for _, term in self.objectives), *self.limits]


def weighted_objectives(stated: Objectives, few_nats: bool = False) -> list[tuple[float, Objective[Encoded]]]:
    if callable(stated):
        return [(1.0, copy.deepcopy(stated))]
    weights = {stated: 1.0} if isinstance(stated, str) else stated
    if not isinstance(weights, Mapping) or not any(weights.values()):
        raise ValueError(f"objective must be a name, or names with weights above 0, not {stated!r}.")
    terms = []
    for name, weight in weights.items():
        component = _component(
            name, "To keep what predicts a column, make it the label, with the objective 'label'."
        )
        if component.kind != "objective":
            raise OptionError(f"'{name}' is a limit, not an objective. Give it with ", Option("limits"), ".")
        if not 0 <= _number(name, weight) < math.inf:
            raise ValueError(f"The weight of the objective '{name}' must be 0 or more, not {weight}.")
        make = component.make
        terms.append((float(weight), Reconstruction(balanced=few_nats) if make is Reconstruction else make()))
    return terms


def constraints_of(stated: Limits | None, confidence: float) -> list[Constraint[Encoded]]:
    """A key is a registered name; "leakage:sex" or "leakage:sex+race" narrows it to some columns."""
    if stated is None or isinstance(stated, Mapping):
        limits = PAPERS_LIMITS if stated is None else stated
        return [_constraint(key, _number(key, limit), confidence) for key, limit in limits.items()]
    if not isinstance(stated, list | tuple):
        raise ValueError(f"limits must be a dict such as {PAPERS_LIMITS}, or a list of constraints.")
    for term in (info.term for limit in stated for info in inspect_term(limit).walk()):
        if isinstance(term, GroupLimit) and term.is_prepared:
            raise ValueError(f"The limit '{term.name}' was trained on other rows already. Make a new one.")
        if isinstance(term, Limit) and confidence not in (term.confidence, 0.95):
            raise ValueError(
                f"The limit '{term.name}' has its own confidence. Set confidence={confidence} on it."
            )
    return [_unwrapped(limit) for limit in copy.deepcopy(list(stated))]


def _unwrapped(constraint: Constraint[Encoded]) -> Constraint[Encoded]:
    """`at_most(Gap(...), 0.1)` is that gap at the limit 0.1, with its certificate and its defaults."""
    outer = inner = inspect_term(constraint)
    while inner.wrapped is not None and inner.wrapped.sense is outer.sense:
        inner = inner.wrapped
    if inner is not outer and isinstance(inner.term, Limit):
        name = constraint.name or inner.term.name
        return inner.term.restated(float(constraint.limit), name, outer.hints.tolerance or 0.0)
    if any(isinstance(info.term, Gap) for part in outer.parts for info in part.walk()):
        raise ValueError(
            "A gap is certified only as a limit of its own, and not inside another term. State it directly."
        )
    return constraint


def refuse_repeated_limits(names: Iterable[str], sensitive: Sequence[str]) -> None:
    """One limit has many spellings: leakage, Leakage, C2 and leakage:sex can all be the same."""
    first_name: dict[object, str] = {}
    for name in names:
        component, _, columns = name.partition(":")
        about = frozenset(each.strip().casefold() for each in (columns.split("+") if columns else sensitive))
        first = first_name.setdefault((_component(component, _LIMITS_BY_CRITERION).make, about), name)
        if first != name:
            raise ValueError(f"{first!r} and {name!r} are the same limit. Give it once.")


def _component(name: str, advice: str) -> Component:
    try:
        return find_component(name)
    except ValueError as error:
        if error.__cause__ is not None:  # The name is known, and its plugin is broken.
            raise
        raise ValueError(f"{error} {advice}") from None


def _constraint(key: str, limit: float, confidence: float) -> Constraint[Encoded]:
    name, _, columns = key.partition(":")
    component = _component(name, _LIMITS_BY_CRITERION)
    make = component.make
    is_a = make.__mro__ if isinstance(make, type) else ()
    if columns and GroupLimit not in is_a:
        raise ValueError(
            f"'{key}' names a column, but only a leakage or a gap can be narrowed to some. Write '{name}'."
        )
    if Limit in is_a:
        narrowed = {"of": columns.split("+")} if columns else {}
        constraint: Constraint[Encoded] = make(limit, confidence=confidence, name=key, **narrowed)
        return constraint
    # It is tried whatever its kind: a function whose limit has a default is registered as an objective.
    try:
        return _plugins_constraint(key, make, limit)
    except ValueError:
        if component.kind != "objective":
            raise
    raise OptionError(f"'{name}' is an objective, not a limit. Give it with ", Option("objective"), ".")


def _plugins_constraint(name: str, make: Callable[..., Any], limit: float) -> Constraint[Encoded]:
    """It must hold the limit that was asked for, and is reported under the name that was."""
    try:
        constraint: Constraint[Encoded] = copy.copy(make(limit))
        holds = constraint.limit
        if constraint.name != name:
            constraint = with_limit(constraint, holds, name=name)
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"The plugin's '{name}' is called with the limit alone, and must return a constraint of that "
            f"name. That failed: {error}"
        ) from error
    if not torch.as_tensor(holds).float().eq(limit).all():
        raise ValueError(
            f"The plugin's '{name}' was given the limit {limit:g}, but holds {holds}. Its first argument "
            "must be the limit."
        )
    return _unwrapped(constraint)


def _number(name: str, value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise ValueError(f"'{name}' needs a number, not {value!r}.")
    return float(value)
