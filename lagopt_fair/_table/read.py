"""Reading a table from a file or a folder, a chunk at a time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from .._options import Option, OptionError
from .decimals import DecimalHints, DecimalMarks
from .delimited import delimited_cells
from .dropping import DroppedRows
from .folder import files_in
from .formulas import unescape_formulas
from .frame import DECIMAL_COMMAS
from .layout import TEXT, Layout
from .opening import File, open_text, refuse_other_format, table_file
from .options import LaterOptions, ReadOptions
from .parquet import is_parquet, parquet_chunks
from .statistical import READSTAT_FORMATS, arff_chunks, readstat_chunks
from .values import as_numbers_if_plain, mark_missing, without_texts
from .workbook import workbook_cells

_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Table:
    """A table on disk, of any size. Iterating over it reads it again, as DataFrames of bounded size.

    Args:
        path: Delimited text, Parquet, xlsx, a Stata, SPSS, SAS or ARFF file, a zip of one of them, or a
            folder of Parquet or CSV.
        text_columns: Those, such as an id, that are kept as they are written: 007 stays "007".
    """

    path: str | os.PathLike[str]
    options: ReadOptions = _DEFAULTS
    text_columns: Sequence[str] = ()

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return chunks_of(self, DecimalHints())


def chunks_of(table: Table, hints: DecimalHints) -> Iterator[pd.DataFrame]:
    return iter(_Reader(Path(table.path), table.options, table.text_columns, DecimalMarks(hints)))


@dataclass(frozen=True)
class _Reader:
    path: Path
    options: ReadOptions
    text_columns: Sequence[str]
    marks: DecimalMarks

    def __iter__(self) -> Iterator[pd.DataFrame]:
        path, columns, rows = self.path, None, 0
        dropped = DroppedRows(self.options, self.text_columns)
        for file, spelt in (files_in(path) if path.is_dir() else {path: {}}).items():
            for chunk in self._chunks(file, spelt, may_be_empty=file != path):
                columns = list(chunk.columns) if columns is None else columns
                chunk = _in_order(chunk, columns, file)
                if not (is_kept := dropped.kept(chunk)).all():
                    chunk = chunk[is_kept].reset_index(drop=True)
                if len(chunk):
                    rows += len(chunk)
                    if self.options.decimal == "," or self.marks.has_commas:
                        chunk.attrs[DECIMAL_COMMAS] = True
                    yield chunk
        dropped.check(path)
        dropped.warn_of_unused(path)
        if not rows:
            raise OptionError(
                f"{path} has no rows. Check that it is the right table, and any ", Option("drop_rows"), "."
            )

    def _chunks(self, path: Path, spelt: dict[str, str | None], may_be_empty: bool) -> Iterator[pd.DataFrame]:
        with table_file(path) as file:
            for chunk in self._by_format(file, may_be_empty):
                for name in [name for name in spelt if name not in chunk.columns]:
                    column = pd.Series(spelt[name], index=chunk.index, dtype=TEXT, name=name)
                    chunk[name] = self._from_text(column)
                yield chunk

    def _by_format(self, path: File, may_be_empty: bool) -> Iterator[pd.DataFrame]:
        suffix, options = path.suffix.lower(), self.options
        if is_parquet(path.name):
            yield from self._typed(parquet_chunks(path))
        elif suffix in READSTAT_FORMATS:
            yield from self._typed(readstat_chunks(path, options.encoding))
        elif suffix == ".arff":
            yield from self._typed(arff_chunks(path, options.codec))
        elif suffix in (".xlsx", ".xlsm"):
            yield from self._text(*workbook_cells(path, options), None, path, may_be_empty)
        else:
            refuse_other_format(path)
            with open_text(path, options.codec, LaterOptions.of(options).may_be_western) as file:
                yield from self._text(*delimited_cells(file, options, path), path, may_be_empty)

    def _text(
        self,
        layout: Layout | None,
        body: Iterable[pyarrow.Table],
        separator: str | None,
        path: File,
        may_be_empty: bool,
    ) -> Iterator[pd.DataFrame]:
        is_empty = True
        for chunk in layout.chunks(body) if layout else ():
            is_empty = False
            chunk.columns = pd.Index(unescape_formulas(pd.Series(chunk.columns, dtype=TEXT)).tolist())
            yield self._values(chunk, separator)
        if is_empty and not may_be_empty and layout:
            raise ValueError(
                f"{path} has a header but no rows under it. Export the table again with its rows."
            )
        if is_empty and not may_be_empty:
            raise OptionError(
                f"{path} has no rows. Check that it is the right file, and any ", Option("skip_rows"), "."
            )

    def _values(self, chunk: pd.DataFrame, separator: str | None) -> pd.DataFrame:
        """Each distinct text of a column is read once."""
        places, distinct = {}, {}
        for name in [name for name in chunk.columns if not self._is_verbatim(name)]:
            places[name], texts = pd.factorize(chunk[name].array)
            firsts = np.maximum.accumulate(places[name]).searchsorted(np.arange(len(texts)))
            distinct[name] = unescape_formulas(pd.Series(texts, chunk.index[firsts], name=name, copy=False))
        commas = (
            self.marks.columns_with_commas(distinct, separator) if self.options.decimal is None else set()
        )
        values = {
            name: self._from_text(distinct[name], name in commas).array.take(places[name])
            if name in distinct
            else self._from_text(unescape_formulas(chunk[name])).array
            for name in chunk.columns
        }
        return pd.DataFrame(values, copy=False)

    def _from_text(self, column: pd.Series[Any], has_decimal_commas: bool = False) -> pd.Series[Any]:
        if self._is_verbatim(column.name):
            return without_texts(column, [""])
        options = replace(self.options, decimal=",") if has_decimal_commas else self.options
        return as_numbers_if_plain(self._as_options_say(without_texts(column, ["", "?"]), options))

    def _typed(self, chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for chunk in chunks:
            if self.options.decimal is None:
                self.marks.check_text(chunk[[name for name in chunk.columns if not self._is_verbatim(name)]])
            if self.options.missing or self.options.decimal:
                for name in chunk.columns:
                    if not self._is_verbatim(name):
                        chunk[name] = self._as_options_say(chunk[name], self.options)
            yield chunk.rename(columns=str)

    def _as_options_say(self, column: pd.Series[Any], options: ReadOptions) -> pd.Series[Any]:
        column = mark_missing(column, options.missing, options.decimal)
        values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        if options.decimal and pd.api.types.infer_dtype(values) == "string":
            return self.marks.with_stated(column.astype(TEXT), options.decimal)
        return column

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
