"""Reading a table from a file or a folder, a chunk at a time."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option, OptionError
from .delimited import delimited_rows
from .folder import files_in
from .formulas import unescape_formulas
from .frame import TableWarning, find_columns, holds
from .ids import normalise_ids
from .layout import TEXT, text_chunks
from .options import ReadOptions
from .parquet import is_parquet, parquet_chunks
from .statistical import READSTAT_FORMATS, arff_chunks, readstat_chunks
from .values import as_numbers_if_plain, mark_missing, refuse_ambiguous_points, with_decimal_point
from .workbook import workbook_rows

_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "workbook"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar"), "archive"),
    **dict.fromkeys((".db", ".sqlite", ".duckdb", ".mdb", ".accdb"), "database"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "file of R"),
    **dict.fromkeys((".json", ".jsonl", ".xml", ".pdf", ".docx", ".por"), "file"),
    **dict.fromkeys((".feather", ".arrow", ".orc", ".avro", ".h5", ".npy", ".npz", ".mat", ".pkl"), "file"),
}
_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Table:
    """A table on disk, of any size. Iterating over it reads it again, as DataFrames of bounded size.

    Args:
        path: Delimited text, Parquet, xlsx, a Stata, SPSS, SAS or ARFF file, or a folder of Parquet or CSV.
        text_columns: Those, such as an id, that are kept as they are written: 007 stays "007".
    """

    path: str | os.PathLike[str]
    options: ReadOptions = _DEFAULTS
    text_columns: Sequence[str] = ()

    def __iter__(self) -> Iterator[pd.DataFrame]:
        path, columns, rows = Path(self.path), None, 0
        unused = set(self.options.drop_rows)
        for file, spelt in (files_in(path) if path.is_dir() else {path: {}}).items():
            for chunk in self._chunks(file, spelt, may_be_empty=file != path):
                columns = list(chunk.columns) if columns is None else columns
                chunk = _in_order(chunk, columns, file)
                for name, value in self.options.drop_rows:
                    if (dropped := self._holds(chunk[find_columns(chunk, [name])[0]], value)).any():
                        chunk = chunk[~dropped].reset_index(drop=True)
                        unused.discard((name, value))
                if len(chunk):
                    rows += len(chunk)
                    yield chunk
        for name, value in sorted(unused):
            warning = TableWarning(
                f"No row of {path} has {value!r} in {name!r}, so ",
                Option("drop_rows"),
                " left none out for it.",
            )
            warnings.warn(warning, stacklevel=2)
        if not rows:
            raise OptionError(
                f"{path} has no rows. Check that it is the right table, and any ", Option("drop_rows"), "."
            )

    def _chunks(self, path: Path, spelt: dict[str, str | None], may_be_empty: bool) -> Iterator[pd.DataFrame]:
        suffix = path.suffix.lower()
        if suffix in _UNSUPPORTED:
            raise ValueError(
                f"{path} is a {suffix} {_UNSUPPORTED[suffix]}, which cannot be read. Save it as CSV, Parquet "
                "or xlsx."
            )
        try:
            if is_parquet(path):
                chunks = self._typed(parquet_chunks(path))
            elif suffix in READSTAT_FORMATS:
                chunks = self._typed(readstat_chunks(path, self.options.encoding))
            elif suffix == ".arff":
                chunks = self._typed(arff_chunks(path, self.options.codec))
            else:
                chunks = self._text(path, may_be_empty)
            for chunk in chunks:
                for name in [name for name in spelt if name not in chunk.columns]:
                    column = pd.Series(spelt[name], index=chunk.index, dtype=TEXT, name=name)
                    chunk[name] = self._from_text(column, None)
                yield chunk
        except OSError as error:
            reason = error.strerror or error
            raise ValueError(f"{path} cannot be read: {reason}. Check the path and the file.") from error

    def _text(self, path: Path, may_be_empty: bool) -> Iterator[pd.DataFrame]:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            rows, separator = workbook_rows(path, self.options), None
        else:
            rows, separator = delimited_rows(path, self.options)
        for chunk in text_chunks(rows, self.options.names, path, may_be_empty):
            chunk.columns = pd.Index(unescape_formulas(pd.Series(chunk.columns, dtype=TEXT)).tolist())
            columns = {
                name: self._from_text(unescape_formulas(chunk[name]), separator) for name in chunk.columns
            }
            yield pd.DataFrame(columns).reset_index(drop=True)

    def _from_text(self, column: pd.Series[Any], separator: str | None) -> pd.Series[Any]:
        column = column.mask(column == "")
        if self._is_verbatim(column.name):
            return column
        if self.options.decimal is None and separator == ";":
            refuse_ambiguous_points(column)
        return as_numbers_if_plain(_as_options_say(column.mask(column.isin(["?"])), self.options))

    def _typed(self, chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for chunk in chunks:
            if self.options.missing or self.options.decimal:
                for name in chunk.columns:
                    if not self._is_verbatim(name):
                        chunk[name] = _as_options_say(chunk[name], self.options)
            yield chunk.rename(columns=str)

    def _holds(self, column: pd.Series[Any], value: str) -> NDArray[np.bool_]:
        if not (self._is_verbatim(column.name) and value.strip()):
            return holds(column, value)
        found = column.notna().to_numpy(copy=True)
        # The ids 007 and 7 are two persons.
        found[found] = normalise_ids(column.dropna()) == normalise_ids(pd.Series([value]))[0]
        return found

    def _is_verbatim(self, name: object) -> bool:
        return str(name).strip().casefold() in {each.strip().casefold() for each in self.text_columns}


def _in_order(chunk: pd.DataFrame, columns: list[str], file: Path) -> pd.DataFrame:
    if list(chunk.columns) == columns:
        return chunk
    if differing := sorted(set(columns) ^ set(chunk.columns)):
        raise ValueError(
            f"{file} differs from the folder's first file in the column {differing[0]!r}. All files of a "
            "table must have the same columns."
        )
    return chunk[columns]


def _as_options_say(column: pd.Series[Any], options: ReadOptions) -> pd.Series[Any]:
    column = mark_missing(column, options.missing, options.decimal)
    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if options.decimal and pd.api.types.infer_dtype(values) == "string":
        return with_decimal_point(column.astype(TEXT), options.decimal)
    return column
