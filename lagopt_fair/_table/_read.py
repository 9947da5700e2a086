"""Reading a table file by its suffix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from lagopt_fair._table._delimited import delimited_rows
from lagopt_fair._table._formulas import unescape_formulas
from lagopt_fair._table._layout import TEXT, text_table
from lagopt_fair._table._options import ReadOptions
from lagopt_fair._table._values import (
    as_numbers_if_plain,
    mark_missing,
    refuse_ambiguous_points,
    with_decimal_point,
)
from lagopt_fair._table._workbook import workbook_rows

PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".feather", ".pkl", ".sav")
_DEFAULTS = ReadOptions()


def read_table(
    path: str | os.PathLike[str], options: ReadOptions = _DEFAULTS, text_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a Parquet file, an xlsx workbook or delimited text, which may be gzipped.

    The `text_columns`, such as an id, are kept as they are written: 007 stays "007".
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise ValueError(f"{path} is a {suffix} file, which cannot be read. Save it as CSV, Parquet or xlsx.")
    verbatim = {name.strip().casefold() for name in text_columns}
    try:
        if suffix in PARQUET_SUFFIXES:
            return _read_parquet(path, options, verbatim)
        return _read_text(path, options, verbatim)
    except OSError as error:
        reason = error.strerror or error
        raise ValueError(f"{path} cannot be read: {reason}. Check the path and the file.") from error


def _read_text(path: Path, options: ReadOptions, verbatim: set[str]) -> pd.DataFrame:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        rows, separator = workbook_rows(path, options), None
    else:
        rows, separator = delimited_rows(path, options)
    table = text_table(rows, options.names, path)
    table.columns = pd.Index(unescape_formulas(pd.Series(table.columns, dtype=TEXT)).tolist())
    columns = {}
    for name in table.columns:
        column = unescape_formulas(table[name])
        column = column.mask(column == "")
        if name.casefold() not in verbatim:
            if options.decimal is None and separator == ";":
                refuse_ambiguous_points(column)
            column = as_numbers_if_plain(_as_options_say(column.mask(column.isin(["?"])), options))
        columns[name] = column
    return pd.DataFrame(columns).reset_index(drop=True)


def _read_parquet(path: Path, options: ReadOptions, verbatim: set[str]) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error}). Export it again.") from error
    # A named index, often the id, is a column to anyone who does not use pandas.
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    table = (table.reset_index(named) if named else table).reset_index(drop=True)
    for name in table.columns:
        if str(name).strip().casefold() not in verbatim:
            table[name] = _as_options_say(table[name], options)
    return table


def _as_options_say(column: pd.Series[Any], options: ReadOptions) -> pd.Series[Any]:
    column = mark_missing(column, options.missing)
    if options.decimal and pd.api.types.infer_dtype(column) == "string":
        return with_decimal_point(column.astype(TEXT), options.decimal)
    return column
