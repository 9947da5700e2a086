"""Writing a table file whole or not at all."""

import gzip
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet

from lagopt.files import replacing

from .formulas import escape_formulas
from .layout import TEXT
from .parquet import PARQUET_SUFFIXES

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write a frame or its chunks, without the index, as CSV, TSV (either may end in .gz) or Parquet."""
    path = Path(path)
    separator = _SEPARATORS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if separator is None and path.suffix.lower() not in PARQUET_SUFFIXES:
        raise ValueError(
            f"The format to write is not clear from the name {path}. End it in .csv or .parquet."
        )
    chunks = iter([table] if isinstance(table, pd.DataFrame) else table)
    with replacing(path) as partial:
        if separator is None:
            _write_parquet(chunks, partial)
        else:
            _write_text(map(_for_spreadsheets, chunks), partial, separator)


def _write_parquet(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    tables = (pyarrow.Table.from_pandas(chunk, preserve_index=False, nthreads=1) for chunk in chunks)
    first = next(tables)
    # Ids and samples do not repeat, so a dictionary would only cost time.
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for table in chain([first], tables):
            texts = [pyarrow.types.is_primitive(kind) for kind in table.schema.types]
            if texts != [pyarrow.types.is_primitive(kind) for kind in first.schema.types]:
                raise ValueError("The ids are text in one file and numbers in another. Store them alike.")
            writer.write_table(table.cast(first.schema))


def _write_text(chunks: Iterator[pd.DataFrame], path: Path, separator: str) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for number, chunk in enumerate(chunks):
            # Python 3.11 quotes a carriage return in a cell only if the line end has one too.
            texts = [
                pd.Series(chunk.columns),
                *(column for _, column in chunk.items() if column.dtype == TEXT),
            ]
            end = "\r\n" if any(text.str.contains("\r", regex=False).any() for text in texts) else "\n"
            chunk.to_csv(file, sep=separator, index=False, header=not number, lineterminator=end)


def _for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    names = escape_formulas(pd.Series([str(name) for name in frame.columns], dtype=TEXT))
    columns = [
        column if column.dtype.kind in "biufM" else escape_formulas(column.astype(TEXT))
        for _, column in frame.reset_index(drop=True).items()
    ]
    return pd.concat(columns, axis="columns").set_axis(names.tolist(), axis="columns")
