"""Refusing rows that are not records: units, a header further down, totals and notes."""

import re

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from .._options import Option, OptionError
from .opening import File

NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
BLANKS = ("", "?", "NA")
_DASHES = re.compile("[-=_:\N{EN DASH}\N{EM DASH}]*")
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def refuse_other_rows(table: pd.DataFrame, path: File, *, is_first: bool, is_last: bool) -> None:
    """The table is one chunk of a file, all stripped text, and indexed by line number."""
    if is_first:
        _refuse_dashes(table, path)
        _refuse_units(table, path)
    _refuse_later_header(table, path)
    if is_last:
        _refuse_footer(table, path)


def _refuse_dashes(table: pd.DataFrame, path: File) -> None:
    if table.shape[1] > 1 and all(_DASHES.fullmatch(cell) for cell in table.iloc[0]):
        raise ValueError(
            f"Line {table.index[0]} of {path} holds only dashes, so it is a rule or a row of units, not a "
            "record. Delete it."
        )


def _refuse_units(table: pd.DataFrame, path: File) -> None:
    """Raise if the first row has words over every column of numbers, as a row of units does."""
    if len(table) < 10:
        return
    first, *rest = table.head(30).to_numpy().tolist()
    over_numbers = [
        cell for index, cell in enumerate(first) if cell and all(NUMBER.fullmatch(row[index]) for row in rest)
    ]
    if not over_numbers or any(NUMBER.fullmatch(cell) or cell in BLANKS for cell in over_numbers):
        return
    # One word repeated is a marker of missing values, if the row has anything else to say.
    if len(set(over_numbers)) > 1 or (set(first) == {"", *over_numbers} and first.count("") > 1):
        line = table.index[0]
        raise OptionError(
            f"Line {line} of {path} ({', '.join(over_numbers[:4])}, ...) holds names or units, not a "
            "record. Delete it. If it is the header, pass over the lines above it with ",
            Option("skip_rows", int(line) - 1),
            "; with ",
            Option("names"),
            ", use ",
            Option("skip_rows", int(line)),
            ".",
        )


def _refuse_later_header(table: pd.DataFrame, path: File) -> None:
    """Raise if a row repeats half of the names, as where exports were joined or tables are stacked."""
    repeats = np.zeros(len(table), dtype=np.int64)
    for seen, name in enumerate(table.columns):
        if seen > table.shape[1] / 2 and not repeats.any():
            return
        is_name = np.asarray(pyarrow.compute.equal(pyarrow.array(table[name]), name))
        # A survey's tick box holds its own name, and little else.
        if not NUMBER.fullmatch(name) and 0 < is_name.sum() < (table[name] != "").sum() / 3:
            repeats += is_name
    after_gap = np.diff(table.index, prepend=table.index[0]) > 1
    headers = table.index[(repeats >= table.shape[1] / 2) & ((repeats > 1) | after_gap)]
    if len(headers):
        raise ValueError(
            f"Line {headers[0]:,} of {path} ({', '.join(table.loc[headers[0]].iloc[:4])}, ...) is another "
            "header, so the file holds more than one table. If they are parts of one, delete the later "
            "headers; otherwise save each table as a file of its own."
        )


def _refuse_footer(table: pd.DataFrame, path: File) -> None:
    (name, cell), *others = ((name, cell) for name, cell in table.iloc[-1].items() if cell)
    if (table[name] == cell).sum() > 1:
        return
    if cell.casefold().rstrip(":") in _TOTALS:
        raise ValueError(f"Line {table.index[-1]:,} of {path} is a {cell!r} row, not a record. Delete it.")
    if not others and " " in cell and table.shape[1] > 2 and ((table != "").sum(axis=1) == 1).sum() == 1:
        raise ValueError(f"Line {table.index[-1]:,} of {path} is a note ({cell!r}), not a record. Delete it.")
