"""The remedies that several checks share."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option
from .._table.cells import Cells
from .._table.frame import holds
from .faults import Remedy, options_in
from .request import Request

_THOUSANDS = re.compile(r"[^0-9,]*[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?[^0-9,]*")


def dropping(request: Request, column: pd.Series[Any], rows: NDArray[Any], effect: str) -> Remedy | None:
    """Leave out these rows, by their values in the column."""
    name = str(column.name)
    # On the command line, the first "=" ends the name.
    if not request.is_file or "=" in name[1:] or not rows.any() or rows.all():
        return None
    cells = Cells.read(column[rows], name)
    values = [""] * bool(cells.n_missing) + [cells.shown(index) for index in range(len(cells))]
    return Remedy(tuple(Option("drop_rows", value, name) for value in values), effect)


def leaving_out(names: list[str]) -> Remedy | None:
    effect = f"leaves the {'column' if len(names) == 1 else 'columns'} out, whatever it could have told"
    return Remedy(tuple(Option("drop", column=name) for name in names), effect) if names else None


def decimal_mark(mark: str) -> Remedy:
    meaning = "1,234 is a little over 1, and 1.234" if mark == "," else "1.234 is a little over 1, and 1,234"
    return Remedy((Option("decimal", mark),), f"assumes that in every column {meaning} is over a thousand")


def rereading(request: Request, error: ValueError, frame: pd.DataFrame, name: str) -> Remedy | None:
    """A reading option that the error offers for a column of numbers or dates, if it harms no other."""
    if not request.is_file:
        return None
    offered = {option.name: str(option.value) for option in options_in(error)}
    if "decimal" in offered and request.X.options.decimal is None:
        with_commas = [key for key in Cells.read(frame[name], name).keys if "," in key]
        return decimal_mark("." if all(map(_THOUSANDS.fullmatch, with_commas)) else ",")
    if (marker := offered.get("missing")) is None or marker in request.X.options.missing:
        return None
    # A text with a digit, as in "12 kg", is a value. And a marker applies to every column.
    if re.search(r"\d", marker) or any(_is_word_in(frame[other], marker) for other in frame.columns):
        return None
    if any(holds(frame[other], marker).any() for other in request.sensitive if other != name):
        return None
    return Remedy((Option("missing", marker),), f"assumes that {marker!r} means a missing value")


def _is_word_in(column: pd.Series[Any], marker: str) -> bool:
    """Whether the marker is one of the column's categories, as opposed to a stray among numbers or dates."""
    try:
        found = holds(column, marker)
    except ValueError:
        return False
    if not found.any():
        return False
    others = Cells.read(column[~found], str(column.name)).without_markers()
    return not np.all([bool(re.search(r"\d", key)) for key in others.keys])
