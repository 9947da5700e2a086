"""Writing a table file whole or not at all."""

import os
from pathlib import Path

import pandas as pd

from lagopt_fair._table._atomic import replacing
from lagopt_fair._table._formulas import escape_formulas
from lagopt_fair._table._layout import TEXT
from lagopt_fair._table._read import PARQUET_SUFFIXES

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the frame, without its index, as CSV, TSV (either may end in .gz) or Parquet."""
    path = Path(path)
    separator = _SEPARATORS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if separator is None and path.suffix.lower() not in PARQUET_SUFFIXES:
        raise ValueError(
            f"The format to write is not clear from the name {path}. End it in .csv or .parquet."
        )
    with replacing(path) as partial:
        if separator is None:
            frame.to_parquet(partial, index=False)
        else:
            _write_text(_for_spreadsheets(frame), partial, separator)


def _write_text(frame: pd.DataFrame, path: Path, separator: str) -> None:
    # Python 3.11 quotes a carriage return in a cell only if the line end has one too.
    texts = [pd.Series(frame.columns), *(column for _, column in frame.items() if column.dtype == TEXT)]
    has_return = any(text.str.contains("\r", regex=False).any() for text in texts)
    frame.to_csv(path, sep=separator, index=False, lineterminator="\r\n" if has_return else "\n")


def _for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    names = escape_formulas(pd.Series([str(name) for name in frame.columns], dtype=TEXT))
    columns = [
        column if column.dtype.kind in "biufM" else escape_formulas(column.astype(TEXT))
        for _, column in frame.reset_index(drop=True).items()
    ]
    return pd.concat(columns, axis="columns").set_axis(names.tolist(), axis="columns")
