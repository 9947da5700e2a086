"""The Python variables that terms can reach, and which of them a call writes.

A number has no history, so only the write tells a count that `forward` leaves behind from a constant.
"""

import functools
import inspect
import sys
from argparse import Namespace
from collections import OrderedDict, UserDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from torch import nn

from .._batches import combine
from .._gradients import is_sharded

# Only the last entries of a longer container are looked at. It is data, or a log.
_LONGEST_DICT, _LONGEST_LIST = 4096, 64

# What holds it, and under which key.
Variable = tuple[Any, Any]


class Unreadable:
    """Stands for what has no one value on all rows. A term that reads it fails."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


def unreadable_except(output: object, keeps: Callable[[Any], bool], rows: Sequence[int] = ()) -> Any:
    """The output with only these leaves, and those that hold no figure or are parameters."""

    def part(leaves: Sequence[Any]) -> object:
        (leaf,) = leaves
        return leaf if leaf is None or isinstance(leaf, str | nn.Parameter) or keeps(leaf) else Unreadable()

    return combine([output], part, rows)


class _Int(int):
    """Python has one object for each small int, so writing an equal one would change nothing."""


@contextmanager
def noting_writes(holders: Sequence[Any], written: list[Variable]) -> Iterator[None]:
    """Add to `written` each variable of these holders that the block assigns, even to an equal number."""
    copies: dict[int, tuple[object, object]] = {}
    for holder in holders:
        for key, value in variables_of(holder).items():
            if type(value) in (int, float):
                copy = _Int(value) if type(value) is int else value * 1.0
                copies[id(copy)] = copy, value
                with suppress(TypeError, AttributeError):  # Then the block cannot write it either.
                    _assign(holder, key, copy)
    before = list(map(variables_of, holders))
    try:
        yield
    finally:
        for holder, earlier in zip(holders, before, strict=True):
            for key, value in variables_of(holder).items():
                if key not in earlier or not _is_same(earlier[key], value):
                    written.append((holder, key))
            for key, value in variables_of(holder, stretch=2).items():  # It may have grown.
                if id(value) in copies:
                    _assign(holder, key, copies[id(value)][1])


def _is_same(earlier: object, value: object) -> bool:
    """FSDP swaps a weight's shard for the whole weight, and back."""
    return earlier is value or (
        isinstance(earlier, nn.Parameter)
        and isinstance(value, nn.Parameter)
        and is_sharded(earlier) != is_sharded(value)
    )


@contextmanager
def made_unreadable(variables: Iterable[Variable]) -> Iterator[None]:
    stand_in, hidden = Unreadable(), []
    for holder, key in variables:
        if (value := variables_of(holder).get(key, stand_in)) is not stand_in:
            hidden.append((holder, key, value))
            _assign(holder, key, stand_in)
    try:
        yield
    finally:
        for holder, key, value in hidden:
            if variables_of(holder).get(key) is stand_in:
                _assign(holder, key, value)


def holders_in_reach(terms: Iterable[object]) -> list[Any]:
    """Namespaces, containers, closure cells and classes. A library's own state is left alone."""
    holders: dict[int, object] = {}
    seen: dict[int, object] = {}
    waiting: list[Any] = list(terms)
    while waiting:
        if id(thing := waiting.pop()) in seen or thing is None or type(thing) in (int, float, bool, str):
            continue
        seen[id(thing)] = thing
        if _has_entries(thing):
            holders[id(thing)] = thing
            waiting += variables_of(thing).values()
        if isinstance(thing, FunctionType):
            waiting += thing.__closure__ or ()
            if not is_library(thing.__globals__.get("__name__")):
                holders[id(thing.__globals__)] = thing.__globals__
                waiting += [*map(thing.__globals__.get, _names_in(thing.__code__)), vars(thing)]
                waiting += [thing.__defaults__, thing.__kwdefaults__]
        elif isinstance(thing, tuple):
            waiting += thing[-_LONGEST_LIST:]
        elif isinstance(thing, functools.partial):
            waiting += [thing.func, thing.args, thing.keywords]
        elif inspect.ismethod(thing) or inspect.isbuiltin(thing):
            waiting += [thing.__self__, getattr(thing, "__func__", None)]
        elif isinstance(thing, property):
            waiting.append(thing.fget)
        elif (
            type(thing) not in (dict, OrderedDict, list)
            and not isinstance(thing, type)
            and _has_own_attributes(thing)
        ):
            waiting += [getattr(thing, "__dict__", None), *type(thing).__mro__]
    return list(holders.values())


def _names_in(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return [*code.co_names, *inner]


def _has_entries(thing: object) -> bool:
    if isinstance(thing, dict | list | deque | CellType):
        return True
    return not is_library((thing if isinstance(thing, type) else type(thing)).__module__)


def _has_own_attributes(thing: object) -> bool:
    if isinstance(thing, ModuleType):
        return not is_library(thing.__name__)
    is_a_record = isinstance(thing, SimpleNamespace | Namespace | UserDict)
    return callable(thing) or is_a_record or not is_library(type(thing).__module__)


@functools.lru_cache(maxsize=1024)
def is_library(module: object) -> bool:
    if str(module).partition(".")[0] in {*sys.stdlib_module_names, "lagopt", "torch"}:
        return True
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def variables_of(holder: Any, stretch: int = 1) -> dict[Any, Any]:
    """A list's keys count from its end, so that appending writes the last entry."""
    if isinstance(holder, dict):
        if len(holder) <= _LONGEST_DICT:
            return dict(dict.items(holder))
        return dict(islice(reversed(dict.items(holder)), stretch * _LONGEST_DICT))
    if isinstance(holder, list | deque):
        return dict(zip(range(-1, -1 - stretch * _LONGEST_LIST, -1), reversed(holder), strict=False))
    if isinstance(holder, type):
        return dict(vars(holder))
    entries = {}
    for name in ["cell_contents"] if isinstance(holder, CellType) else _slots(type(holder)):
        with suppress(AttributeError, ValueError):  # It has no value yet.
            entries[name] = object.__getattribute__(holder, name)
    return entries


def _slots(kind: type) -> list[str]:
    classes = (vars(each) for each in kind.__mro__ if "__slots__" in vars(each))
    return [name for each in classes for name, it in each.items() if isinstance(it, MemberDescriptorType)]


def _assign(holder: Any, key: Any, value: object) -> None:
    """Past any hook or guard of the user's class."""
    kinds: tuple[Any, ...] = dict, list, deque
    for kind in kinds:
        if isinstance(holder, kind):
            kind.__setitem__(holder, key, value)
            return
    (type if isinstance(holder, type) else object).__setattr__(holder, key, value)
