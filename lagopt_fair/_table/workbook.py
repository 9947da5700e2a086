"""The rows of an Excel sheet, as text."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import pandas as pd

from .._options import Option, OptionError
from .layout import Row
from .options import ReadOptions

_ASKS_TO_COMPUTE = b'fullCalcOnLoad="1"'  # A spreadsheet program drops it when it saves.
_TABLE_ROWS = 10  # A shorter sheet beside a longer one is a cover or a note.


def workbook_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    with _opened(path) as file:
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    name = _choose_sheet(sheets, options.sheet, path)
    rows = sheets[name].to_numpy().tolist()[options.skip_rows :]
    with ZipFile(path) as archive:
        is_uncomputed = any(
            _ASKS_TO_COMPUTE in archive.read(each)
            for each in archive.namelist()
            if each.endswith("workbook.xml")
        )
    if any("" in cells or (is_uncomputed and 0 in cells) for cells in rows):
        _refuse_formulas_without_values(path, name, options.skip_rows, is_uncomputed)
    for line, cells in enumerate(rows, start=options.skip_rows + 1):
        yield line, [_text_of(cell, options.decimal or ".") for cell in cells]


@contextmanager
def _opened(path: Path, *, formulas: bool = False) -> Iterator[pd.ExcelFile]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and charts, which are not read.
            with pd.ExcelFile(path, engine="openpyxl", engine_kwargs={"data_only": not formulas}) as file:
                yield file
    except (BadZipFile, EOFError, KeyError, NotImplementedError, ParseError, ValueError, zlib.error) as error:
        raise ValueError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx, with no password, or "
            "as CSV."
        ) from error


def _refuse_formulas_without_values(path: Path, name: str, skipped: int, is_uncomputed: bool) -> None:
    """A library that writes a formula does not work it out. openpyxl leaves it empty, and XlsxWriter 0."""
    with _opened(path, formulas=True) as file:
        formulas = {
            at: c.coordinate for at, c in enumerate(_cells(file, name, skipped)) if c.data_type == "f"
        }
    if not formulas:
        return
    with _opened(path) as file:
        # A formula whose value is empty text has the type "str".
        values = {
            at: c.value
            for at, c in enumerate(_cells(file, name, skipped))
            if at in formulas and c.data_type == "n"
        }
    # A writer may give the values, and some of those may be 0. But then not all of a column's are.
    column_of = {at: cell.rstrip("0123456789") for at, cell in formulas.items()}
    computed = {column_of[at] for at in formulas if values.get(at, "text")}
    zeros = {at for at in values if is_uncomputed and column_of[at] not in computed}
    if unknown := zeros | {at for at, value in values.items() if value is None}:
        raise ValueError(
            f"Cell {formulas[min(unknown)]} of {path} holds a formula but not its value. Open the workbook "
            "in a spreadsheet program and save it, or write the values themselves."
        )


def _cells(file: pd.ExcelFile, name: str, skipped: int) -> Iterator[Any]:
    book: Any = file.book
    sheet = book[name]
    sheet.reset_dimensions()  # Some programs state them wrongly.
    return chain.from_iterable(sheet.iter_rows(min_row=skipped + 1))


def _choose_sheet(sheets: dict[str, pd.DataFrame], wanted: str | None, path: Path) -> str:
    if wanted is None:
        names = [name for name, sheet in sheets.items() if not sheet.empty] or list(sheets)[:1]
        tables = [name for name in names if len(sheets[name]) >= _TABLE_ROWS and sheets[name].shape[1] > 1]
        names = tables if len(tables) == 1 else names
    else:
        names = [name for name in sheets if name.strip().casefold() == wanted.strip().casefold()]
    if len(names) != 1:
        problem = "has several sheets with data" if wanted is None else f"has no sheet {wanted!r}"
        raise OptionError(
            f"{path} {problem}. Choose one with ", Option("sheet"), f": {', '.join(map(repr, sheets))}."
        )
    return names[0]


def _text_of(cell: object, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):  # Spelled as `decimal` says, which is meant for numbers stored as text.
        return "" if pd.isna(cell) else repr(cell).replace(".", decimal)
    return str(cell).removesuffix(" 00:00:00")
