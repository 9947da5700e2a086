"""The flags that a forward pass may set, such as `self.has_enough_rows`.

Python has one True, one False and one None, so writing the same one again leaves no trace. A flag that is
the same on every batch may still differ on all rows together. Only the code that ran shows the write.
"""

import dis
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from types import CellType, CodeType, FrameType
from typing import Any

from .calls import on_each_call
from .variables import Variable, is_library, variables_of


@contextmanager
def noting_flags(holders: Sequence[Any], written: list[Variable]) -> Iterator[None]:
    """Add to `written` each flag or text of these holders whose name the block's own code may assign."""
    names: set[object] = set()
    nonlocal_values: set[object] = set()  # A cell does not know its name, so it is told by its value.

    def note(frame: FrameType) -> None:
        if not is_library(frame.f_globals.get("__name__")):
            keys, nonlocals = _assigned_in(frame.f_code)
            names.update(keys)
            nonlocal_values.update(filter(_is_flag, (frame.f_locals.get(name, 0) for name in nonlocals)))

    with on_each_call(note):
        yield
    for holder in holders if names or nonlocal_values else ():
        for key, value in variables_of(holder).items():
            if _is_flag(value) and (value in nonlocal_values if type(holder) is CellType else key in names):
                written.append((holder, key))


def _is_flag(value: object) -> bool:
    return value is None or isinstance(value, bool | str)


@functools.lru_cache(maxsize=1024)
def _assigned_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Its attributes, globals and keys, and its nonlocals. A new object's attributes hold no old flag."""
    names, nonlocals = set(), set()
    new_object = code.co_varnames[:1] if code.co_name == "__init__" else ()
    for before, each in pairwise(dis.get_instructions(code)):
        # From Python 3.13 on, one instruction may load two variables.
        loaded = before.argval[-1:] if isinstance(before.argval, tuple) else (before.argval,)
        is_of_new_object = before.opname.startswith("LOAD_FAST") and loaded == new_object
        if each.opname == "STORE_GLOBAL" or (each.opname == "STORE_ATTR" and not is_of_new_object):
            names.add(each.argval)
        elif each.opname == "STORE_DEREF" and each.argval in code.co_freevars:
            nonlocals.add(each.argval)
        elif each.opname == "STORE_SUBSCR" and before.opname == "LOAD_CONST" and type(before.argval) is str:
            names.add(before.argval)
    return frozenset(names), frozenset(nonlocals)
