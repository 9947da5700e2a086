"""The objects that a user's wrapper holds, whether it is a function, a partial, a method or an instance."""

import dis
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType

_DEPTH = 4
_LONGEST_CONTAINER = 64  # A longer one is data.


def held_by(
    holder: object, wanted: Callable[[object], bool], opened: Callable[[object], bool]
) -> list[object]:
    """The `wanted` objects inside `holder`, looking into those on the way that may be `opened`."""
    found: list[object] = []
    seen, level = {id(holder)}, [holder]
    for _ in range(_DEPTH):
        inner = {id(each): each for outer in level for each in _referents(outer) if id(each) not in seen}
        seen |= inner.keys()
        found += filter(wanted, inner.values())
        level = [each for each in inner.values() if not wanted(each) and (_is_plumbing(each) or opened(each))]
    return found


def _is_plumbing(thing: object) -> bool:
    return isinstance(thing, list | tuple | dict | FunctionType | functools.partial) or inspect.ismethod(
        thing
    )


def _referents(holder: object) -> Iterable[object]:
    if isinstance(holder, list | tuple | dict):
        items = holder.values() if isinstance(holder, dict) else holder
        return items if len(holder) <= _LONGEST_CONTAINER else ()
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if inspect.ismethod(holder):
        return [holder.__self__]
    if isinstance(holder, FunctionType):
        return _of_function(holder)
    return () if isinstance(holder, type) else getattr(holder, "__dict__", {}).values()


def _of_function(function: FunctionType) -> Iterator[object]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    yield from map(function.__globals__.get, _global_names(function.__code__))


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    return names + [
        name for inner in code.co_consts if inspect.iscode(inner) for name in _global_names(inner)
    ]
