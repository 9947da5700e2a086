"""Objectives and constraints by name. Plugins add theirs through the entry points "lagopt.components"."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, distributions
from inspect import signature
from typing import Any, Literal

import torch

from ._inspection import declares_a_sense, is_constraint
from ._names import nearest
from ._randomness import RandomStream
from ._terms import ObjectiveTerm

Factory = Callable[..., Any]
Kind = Literal["objective", "constraint"]


@dataclass(frozen=True)
class Component:
    """A registered objective or constraint.

    Attributes:
        name: As it was registered.
        kind: "objective" or "constraint".
        make: The class or function: `make()` gives an objective, and `make(limit)` a constraint.
    """

    name: str
    kind: Kind
    make: Factory


_registered: dict[str, Factory] = {}


class PluginWarning(UserWarning):
    """An installed plugin is broken, or claims a name that is taken."""


def register(name: str, component: Factory) -> None:
    """Register a component in this process: `component(limit)` for a constraint, else `component()`."""
    if name in _advertised() or _registered.get(name, component) is not component:
        raise ValueError(f"The name '{name}' is taken. Register the component under another.")
    _registered[name] = component


def component(name: str) -> Factory:
    """The class or function registered as `name`: the `make` of `find_component(name)`."""
    return find_component(name).make


def find_component(name: str) -> Component:
    """The component registered as `name`, in any letter case. Only its own plugin is imported.

    >>> find_component("Leakage").kind, find_component("label").kind
    ('constraint', 'objective')
    """
    known = [*_registered, *_advertised()]
    matches = [each for each in known if each == name] or [
        each for each in known if each.casefold() == name.strip().casefold()
    ]
    if not matches:
        raise ValueError(f"No objective or constraint is registered as '{name}'. {nearest(name, known)}")
    name = matches[0]
    make = _registered[name] if name in _registered else _loaded(_advertised()[name])
    return Component(name, _kind_of(make), make)


def _kind_of(make: Factory) -> Kind:
    """By its class, by whether it needs a limit to be called with, or else by what it makes."""
    if isinstance(make, type) and issubclass(make, ObjectiveTerm):
        return "objective"
    if declares_a_sense(make):
        return "constraint"
    try:
        signature(make).bind()
    except TypeError:
        return "constraint"
    parameters = signature(make).parameters
    if "limit" in parameters:
        return "constraint"
    if not parameters or isinstance(make, type):
        return "objective"
    try:
        with RandomStream(0, torch.device("cpu")):  # It may draw weights.
            return "constraint" if is_constraint(make()) else "objective"
    except TypeError:  # It passes its arguments on, and the limit is missing.
        return "constraint"


def _loaded(entry: EntryPoint) -> Factory:
    try:
        loaded: Factory = entry.load()
        if not callable(loaded):
            raise TypeError(f"{entry.value} is not a class or a function")
    except (Exception, SystemExit) as error:
        raise ValueError(f"The plugin {_owner(entry)} could not load '{entry.name}': {error!r}") from error
    return loaded


def components() -> dict[str, Factory]:
    """Every component by name. One that does not load is left out, with a warning that names its plugin."""
    loaded = {}
    for name in sorted([*_registered, *_advertised()]):
        try:
            loaded[name] = component(name)
        except ValueError as error:
            warnings.warn(str(error), PluginWarning, stacklevel=2)
    return loaded


@cache
def _advertised() -> dict[str, EntryPoint]:
    # Ours come first: installing a package must not change what a limit such as "leakage" means.
    entries = sorted(_entry_points(), key=lambda e: (_owner(e) != "lagopt", _owner(e)))
    by_name: dict[str, EntryPoint] = {}
    for entry in entries:
        first = by_name.setdefault(entry.name, entry)
        if first.value != entry.value:
            message = f"The plugin {_owner(entry)} offers '{entry.name}', which {_owner(first)} has: ignored."
            warnings.warn(message, PluginWarning, stacklevel=2)
    return by_name


def _entry_points() -> list[EntryPoint]:
    """Package by package, as `importlib.metadata.entry_points` fails whole on one malformed file."""
    found: list[EntryPoint] = []
    for package in distributions():
        try:
            found += package.entry_points.select(group="lagopt.components")
        except (TypeError, ValueError) as error:
            message = f"The plugin {package.name} has entry points that cannot be read: {error!r}"
            warnings.warn(message, PluginWarning, stacklevel=2)
    return found


def _owner(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
