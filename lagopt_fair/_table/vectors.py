"""A column whose cells are lists of numbers, such as an embedding."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option, OptionError

_LISTS = (list, np.ndarray)


def list_length(column: pd.Series[Any]) -> int:
    """That of the first list that is not empty, and 0 if the column does not start with lists of numbers."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
        return 0
    for cell in column.dropna():
        if not isinstance(cell, _LISTS):
            return 0
        if len(cell):
            return len(cell) if all(map(_is_number, cell)) else 0
    return 0


def numbers_a_row(frame: pd.DataFrame) -> int:
    """The table's width, with each list counted by its length."""
    return sum(max(1, list_length(column)) for _, column in frame.items())


def vectors_of(column: pd.Series[Any], name: str, length: int) -> NDArray[np.float32]:
    """Rows by `length`. An empty or missing list is a row of NaN."""
    vectors = np.full((len(column), length), np.nan, dtype=np.float32)
    is_present = column.notna().to_numpy()
    with np.errstate(over="ignore"):
        for row, cell in zip(np.flatnonzero(is_present), column[is_present], strict=True):
            if not isinstance(cell, _LISTS):
                raise _refusal(name, length, f"a cell of type {type(cell).__name__}")
            if len(cell) not in (0, length):
                raise _refusal(name, length, f"a list of {len(cell):,}")
            try:
                vectors[row, : len(cell)] = cell
            except (TypeError, ValueError) as error:
                raise _refusal(name, length, "a list of something else") from error
    return vectors


def _is_number(entry: object) -> bool:
    return entry is None or isinstance(entry, int | float | np.integer | np.floating | np.bool_)


def _refusal(name: str, length: int, found: str) -> ValueError:
    return OptionError(
        f"Column {name!r} should hold lists of {length:,} numbers, but has {found}. Give every row a list "
        "of that one length or none, or fit without the column: ",
        Option("drop", column=name),
        ".",
    )
