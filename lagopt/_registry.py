"""Objectives and constraints by name. Plugins add theirs through the entry points "lagopt.components"."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, distributions
from typing import Any

from ._names import nearest

Component = Callable[..., Any]

_registered: dict[str, Component] = {}


class PluginWarning(UserWarning):
    """An installed plugin is broken, or claims a name that is taken."""


def register(name: str, component: Component) -> None:
    """Register a component in this process: `component(limit)` for a constraint, else `component()`."""
    if name in _advertised() or _registered.get(name, component) is not component:
        raise ValueError(f"The name '{name}' is taken. Register the component under another.")
    _registered[name] = component


def component(name: str) -> Component:
    """The component registered as `name`, in any letter case. Only its own plugin is imported."""
    known = [*_registered, *_advertised()]
    matches = [each for each in known if each == name] or [
        each for each in known if each.casefold() == name.strip().casefold()
    ]
    if not matches:
        raise ValueError(f"No objective or constraint is registered as '{name}'. {nearest(name, known)}")
    if matches[0] in _registered:
        return _registered[matches[0]]
    entry = _advertised()[matches[0]]
    try:
        loaded: Component = entry.load()
        if not callable(loaded):
            raise TypeError(f"{entry.value} is not a class or a function")
    except (Exception, SystemExit) as error:
        raise ValueError(f"The plugin {_owner(entry)} could not load '{entry.name}': {error!r}") from error
    return loaded


def components() -> dict[str, Component]:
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
