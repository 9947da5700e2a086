"""The rows of an Excel sheet, as text."""

import warnings
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pandas as pd

from .layout import Row
from .options import ReadOptions

_TABLE_ROWS = 10  # A shorter sheet beside a longer one is a cover or a note.


def workbook_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and charts, which are not read.
            sheets = pd.read_excel(
                path, sheet_name=None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
            )
    except (BadZipFile, KeyError, ParseError, ValueError) as error:
        raise ValueError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx, with no password, or "
            "as CSV."
        ) from error
    sheet = _choose_sheet({str(name): sheet for name, sheet in sheets.items()}, options.sheet, path)
    for line, cells in enumerate(sheet.to_numpy().tolist(), start=1):
        if line > options.skip_rows:
            yield line, [_text_of(cell, options.decimal or ".") for cell in cells]


def _choose_sheet(sheets: dict[str, pd.DataFrame], wanted: str | None, path: Path) -> pd.DataFrame:
    if wanted is None:
        names = [name for name, sheet in sheets.items() if not sheet.empty] or list(sheets)[:1]
        tables = [name for name in names if len(sheets[name]) >= _TABLE_ROWS and sheets[name].shape[1] > 1]
        names = tables if len(tables) == 1 else names
    else:
        names = [name for name in sheets if name.strip().casefold() == wanted.strip().casefold()]
    if len(names) != 1:
        problem = "has several sheets with data" if wanted is None else f"has no sheet {wanted!r}"
        raise ValueError(f"{path} {problem}. Choose one with --sheet: {', '.join(map(repr, sheets))}.")
    return sheets[names[0]]


def _text_of(cell: object, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):  # Spelled as --decimal says, which is meant for numbers stored as text.
        return "" if pd.isna(cell) else repr(cell).replace(".", decimal)
    return str(cell).removesuffix(" 00:00:00")
