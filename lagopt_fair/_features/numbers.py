"""Telling a number column from a text column, and refusing the cells that spoil one."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.spelling import without_currency

FEW_VALUES = 12  # Up to here a mixed column such as 0, 1, 2, "3+" loses nothing as categories.
_WITH_MARKS = re.compile(r"[-+($€£¥₹ ]*[0-9]*([.,' ][0-9]{3})*(,[0-9]+|[.,][0-9]{3}(\.[0-9]+)?)[-)%$€£¥₹ ]*")
_WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,]* ?([^\W\d]{1,10}|°[cf]?)|[a-z]{3} [-+]?[0-9][0-9.,]*")
_CODE = re.compile(r"[a-z]{1,3}-?[0-9][0-9a-z.]*")  # V57 among the diagnoses 250.01 and 428.


def numbers_of(cells: Cells) -> NDArray[np.float64]:
    """The distinct values of a column that has to be numeric."""
    strays = np.flatnonzero(np.isnan(cells.numbers))
    if len(strays):
        raise not_a_number(cells, strays)
    return cells.numbers


def is_mostly_numbers(cells: Cells) -> bool:
    """Whether the column is numbers but for their notation or some stray cells, and so is no category."""
    is_number = ~np.isnan(cells.numbers)
    strays = np.flatnonzero(~is_number)
    if not len(strays):
        return False
    marked = _among(cells, strays, _has_marks)
    if marked.any() and cells.counts[marked | is_number].sum() >= 0.9 * cells.n_present:
        return True
    codes = [index for index in strays if _CODE.fullmatch(cells.keys[index])]
    # One alone is as likely a slip or a marker.
    if len(codes) > 1 and cells.counts[codes].sum() > cells.counts[strays].sum() / 2:
        return False
    numeric = is_number | _among(cells, strays, _WITH_UNIT.fullmatch)
    mostly_numeric = numeric.sum() > max(FEW_VALUES, len(cells) / 2)
    lone_stray = cells.counts[strays].sum() == 1 and cells.n_present >= 20 and is_number.sum() > 1
    return bool(mostly_numeric or lone_stray)


def _has_marks(key: str) -> bool:
    return bool(_WITH_MARKS.fullmatch(without_currency(key)))


def _among(cells: Cells, strays: NDArray[np.int64], test: Callable[[str], object]) -> NDArray[np.bool_]:
    found = np.zeros(len(cells), dtype=bool)
    found[strays] = [bool(test(cells.keys[at])) for at in strays]
    return found


def not_a_number(cells: Cells, strays: NDArray[np.int64]) -> ValueError:
    name = cells.name
    marked = next((i for i in strays if _has_marks(cells.keys[i])), None)
    if marked is not None:
        return OptionError(
            f"Column {name!r} holds numbers with a decimal comma or thousands marks, such as "
            f"{cells.shown(marked)!r}. Convert the column to plain numbers, or say which mark is the "
            "decimal one with ",
            Option("decimal", ","),
            " or ",
            Option("decimal", "."),
            ". If they are codes, fit with ",
            Option("types", "category", name),
            ".",
        )
    example = cells.shown(strays[np.argmax(cells.counts[strays])])
    return OptionError(
        f"Column {name!r} should hold numbers, but {cells.counts[strays].sum():,} of its cells hold text, "
        f"such as {example!r}. Correct those cells (remove units and notes), or use ",
        Option("missing", example),
        " if that means a missing value. If the values are codes, fit with ",
        Option("types", "category", name),
        ".",
    )
