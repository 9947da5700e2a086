"""The remedies that several checks share."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from .._options import Option
from .._table.cells import Cells
from .._table.spelling import key_of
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
    if re.search(r"\d", marker):
        return None
    key = key_of(marker)
    for other in frame.columns:
        words = _words_in(frame[other])
        if key in words and (len(words) > 1 or (other != name and other in request.sensitive)):
            return None
    return Remedy((Option("missing", marker),), f"assumes that {marker!r} means a missing value")


def _words_in(column: pd.Series[Any]) -> list[str]:
    """The values with no digit. Among several, a marker is a category, and not a stray among numbers."""
    try:
        cells = Cells.read(column, str(column.name)).without_markers()
    except ValueError:
        return []
    return [key for key in cells.keys if not re.search(r"\d", key)] if cells.is_text else []
