"""A user's log as arrays, nested as a Dict or Tuple space is, and their names in an archive."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

JOIN = " Join the episodes end to end, as numpy.concatenate does."


def numbers(values: Any, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values).copy()
    except ValueError as error:
        raise ValueError(f"{what} have rows of different shapes.{JOIN}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be numbers, not {array.dtype}.")
    return array


def by_key(values: Any, steps: int, what: str) -> Any:
    """A dict for each step becomes one dict of lists. All else is left as it is."""
    if not _are_steps_of(Mapping, values) or (isinstance(values, tuple) and _has_rows(values, steps)):
        return values
    if odd := [step for step in values if step.keys() != values[0].keys()]:
        raise ValueError(
            f"{what} have the keys {list(values[0])} at one step, and {list(odd[0])} at another."
        )
    return {key: [step[key] for step in values] for key in values[0]}


def nested_arrays(values: Any, lengths: NDArray[np.int64], what: str) -> Any:
    """An array with a row for each step, or a dict or tuple of such."""
    steps = int(lengths.sum())
    values = by_key(values, steps, what)
    if isinstance(values, Mapping):
        return {str(key): nested_arrays(part, lengths, f"{what} at {key!r}") for key, part in values.items()}
    if isinstance(values, tuple) and _has_rows(values, steps):
        return tuple(nested_arrays(part, lengths, f"{what} at {place}") for place, part in enumerate(values))
    try:
        array = np.atleast_1d(numbers(values, what))
    except ValueError:
        if not _are_steps_of(tuple, values) or len(values) != steps or len(set(map(len, values))) > 1:
            raise
        return nested_arrays(tuple(map(list, zip(*values, strict=True))), lengths, what)
    if len(array) != steps:
        hint = {steps + len(lengths): " Leave out each episode's last.", len(lengths): JOIN}.get(
            len(array), ""
        )
        raise ValueError(f"{what} have {len(array)} rows, but lengths adds up to {steps}.{hint}")
    return array


def by_path(nested: Any, path: str) -> dict[str, NDArray[Any]]:
    """Each array under a name such as `path/KEY/[0]`, with keys escaped as in a URL."""
    if isinstance(nested, np.ndarray):
        return {path: nested}
    if isinstance(nested, tuple):
        parts = {f"[{place}]": part for place, part in enumerate(nested)}
    else:
        parts = {quote(key, safe=" "): part for key, part in nested.items()}
    return {
        key: each for name, part in parts.items() for key, each in by_path(part, f"{path}/{name}").items()
    }


def from_paths(arrays: Mapping[str, NDArray[Any]]) -> Any:
    """Undo `by_path`, for names that have lost their first part."""
    groups: dict[str, dict[str, NDArray[Any]]] = {}
    for path, array in arrays.items():
        name, slash, rest = path.partition("/")
        groups.setdefault(name, {})[slash + rest] = array
    parts = {}
    for name, group in groups.items():
        if "" in group and len(group) > 1:
            raise ValueError(f"The archive has {name!r} both as an array and with parts.")
        parts[name] = group[""] if "" in group else from_paths({key[1:]: each for key, each in group.items()})
    places = [f"[{place}]" for place in range(len(parts))]
    if parts and parts.keys() == set(places):
        return tuple(parts[place] for place in places)
    return {unquote(name): part for name, part in parts.items()}


def _are_steps_of(kind: type, values: Any) -> bool:
    is_array = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    if not (is_array or isinstance(values, list | tuple)):
        return False
    return len(values) > 0 and all(isinstance(step, kind) for step in values)


def _has_rows(values: Any, steps: int) -> bool:
    """A tuple holds a Tuple's parts if each has a row for each step. Otherwise it holds the steps."""
    if isinstance(values, Mapping | tuple):
        parts = values.values() if isinstance(values, Mapping) else values
        return len(values) > 0 and all(_has_rows(part, steps) for part in parts)
    return len(values) == steps if isinstance(values, list) else np.shape(values)[:1] == (steps,)
