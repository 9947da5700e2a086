"""The flags that a forward pass may set, such as `self.has_enough_rows`.

Python has one True, one False and one None, so writing the same one again leaves no trace. A flag that is
the same on every batch may still differ on all rows together. Only the code that ran shows the write.
"""

import dis
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from .calls import on_each_call
from .variables import Variable, is_library, variables_of


@contextmanager
def noting_flags(holders: Sequence[Any], written: list[Variable]) -> Iterator[None]:
    """Add to `written` each flag or text of these holders whose name the block's own code may assign."""
    names: set[object] = set()

    def note(frame: FrameType) -> None:
        if not is_library(frame.f_globals.get("__name__")):
            names.update(_assigned_in(frame.f_code))

    with on_each_call(note):
        yield
    for holder in holders if names else ():
        for key, value in variables_of(holder).items():
            if key in names and (value is None or isinstance(value, bool | str)):
                written.append((holder, key))


@functools.lru_cache(maxsize=1024)
def _assigned_in(code: CodeType) -> frozenset[str]:
    names = set()
    for before, each in pairwise(dis.get_instructions(code)):
        if each.opname in ("STORE_ATTR", "STORE_GLOBAL"):
            names.add(each.argval)
        elif each.opname == "STORE_DEREF" and each.argval in code.co_freevars:
            names.add("cell_contents")  # A cell does not know its name.
        elif each.opname == "STORE_SUBSCR" and before.opname == "LOAD_CONST" and type(before.argval) is str:
            names.add(before.argval)
    return frozenset(names)
