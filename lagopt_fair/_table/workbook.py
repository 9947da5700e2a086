"""The cells of an Excel sheet, as text."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import pyarrow

from .._options import Option, OptionError
from .layout import SAMPLE_ROWS, Layout, Row
from .opening import File, seekable
from .options import ReadOptions
from .size import MAX_COLUMNS

_ASKS_TO_COMPUTE = b'fullCalcOnLoad="1"'  # A spreadsheet program drops it when it saves.
_TABLE_ROWS = 10  # A shorter sheet beside a longer one is a cover or a note.
_DAMAGE = (BadZipFile, EOFError, KeyError, NotImplementedError, ParseError, ValueError, zlib.error)


def workbook_cells(path: File, options: ReadOptions) -> tuple[Layout | None, Iterator[pyarrow.Table]]:
    """The layout if there are rows, and the body."""
    rows = _rows(path, options)
    first = list(islice(rows, SAMPLE_ROWS))
    width = max((len(cells) for _, cells in first), default=0)
    padded = ((line, cells + [""] * (width - len(cells))) for line, cells in chain(first, rows))
    first = list(islice(padded, len(first)))
    layout = Layout.find(first, options.names, path)
    if layout is None:
        return None, iter(())
    body = (row for row in chain(first, padded) if row[0] >= layout.first_line)
    return layout, map(layout.table, iter(lambda: list(islice(body, SAMPLE_ROWS)), []))


def _rows(path: File, options: ReadOptions) -> Iterator[Row]:
    """Those that are not empty."""
    with _opened(path) as book:
        name = _choose_sheet(book, options.sheet, path)
        has_gaps, width = False, 0
        for cells in _filled(book[name], options.skip_rows, path):
            if len(cells) > MAX_COLUMNS:
                raise ValueError(
                    f"Cell {cells[-1].coordinate} of {path} is past the limit of {MAX_COLUMNS:,} columns. "
                    "Delete it if it is a stray one, or export fewer columns."
                )
            has_gaps = has_gaps or not all(cell.value for cell in cells) or width not in (0, len(cells))
            width = len(cells)
            yield cells[-1].row, [_text_of(cell, options.decimal or ".") for cell in cells]
    if has_gaps:
        _refuse_formulas_without_values(path, name, options.skip_rows)


@contextmanager
def _naming_damage(path: File) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and charts, which are not read.
            yield
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx, with no password, or "
            "as CSV."
        ) from error


@contextmanager
def _opened(path: File, *, formulas: bool = False) -> Iterator[Any]:
    import openpyxl  # It is slow to import, and few tables need it.

    with seekable(path) as file:
        with _naming_damage(path):
            book = openpyxl.load_workbook(file, read_only=True, data_only=not formulas, keep_links=False)
        with closing(book):
            yield book


def _all_rows(sheet: Any, skipped: int, path: File) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    rows = filter(None, sheet.iter_rows(min_row=skipped + 1))
    while True:
        with _naming_damage(path):
            some = list(islice(rows, 20))
        if not some:
            return
        yield from some


def _filled(sheet: Any, skipped: int, path: File) -> Iterator[tuple[Any, ...]]:
    """Each row up to its last value."""
    for cells in _all_rows(sheet, skipped, path):
        if last := next((cell for cell in reversed(cells) if cell.value not in (None, "")), None):
            yield cells[: last.column]


def _refuse_formulas_without_values(path: File, name: str, skipped: int) -> None:
    """A library that writes a formula does not work it out. openpyxl leaves it empty, and XlsxWriter 0."""
    with seekable(path) as file, _naming_damage(path), ZipFile(file) as archive:
        books = [each for each in archive.namelist() if each.endswith("workbook.xml")]
        is_uncomputed = any(_ASKS_TO_COMPUTE in archive.read(each) for each in books)
    # A writer may give the values, and some of those may be 0. But then not all of a column's are.
    zeros: dict[int, str] = {}
    computed: set[int] = set()
    with _opened(path, formulas=True) as formulas, _opened(path) as values:
        written, stored = (
            chain.from_iterable(_all_rows(book[name], skipped, path)) for book in (formulas, values)
        )
        for formula, cell in zip(written, stored, strict=True):
            if formula.data_type != "f":
                continue
            # A formula whose value is empty text has the type "str".
            if cell.value or cell.data_type != "n":
                computed.add(formula.column)
            elif cell.value is None:
                raise _no_value(formula.coordinate, path)
            elif is_uncomputed:
                zeros.setdefault(formula.column, formula.coordinate)
    for column in sorted(zeros.keys() - computed):
        raise _no_value(zeros[column], path)


def _no_value(cell: str, path: File) -> ValueError:
    return ValueError(
        f"Cell {cell} of {path} holds a formula but not its value. Open the workbook in a spreadsheet "
        "program and save it, or write the values themselves."
    )


def _choose_sheet(book: Any, wanted: str | None, path: File) -> str:
    sheets: list[str] = [sheet.title for sheet in book.worksheets]
    if wanted is None:
        heads = {name: list(islice(_filled(book[name], 0, path), SAMPLE_ROWS)) for name in sheets}
        names = [name for name in sheets if heads[name]] or sheets[:1]
        tables = [
            name
            for name, rows in heads.items()
            if rows and rows[-1][-1].row >= _TABLE_ROWS and max(map(len, rows)) > 1
        ]
        names = tables if len(tables) == 1 else names
    else:
        names = [name for name in sheets if name.strip().casefold() == wanted.strip().casefold()]
    if len(names) != 1:
        problem = "has several sheets with data" if wanted is None else f"has no sheet {wanted!r}"
        raise OptionError(
            f"{path} {problem}. Choose one with ", Option("sheet"), f": {', '.join(map(repr, sheets))}."
        )
    return names[0]


def _text_of(cell: Any, decimal: str) -> str:
    value = None if cell.data_type == "e" else cell.value
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, float):  # Spelled as `decimal` says, which is meant for numbers stored as text.
        return repr(value).replace(".", decimal)
    return "" if value is None else str(value).removesuffix(" 00:00:00")
