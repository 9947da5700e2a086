"""The cells of a CSV or TSV file, as text.

pyarrow parses the body, a block of whole rows at a time. It reads past a stray quotation mark, which joins
rows without a word, so each block's quoting is checked first.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv

from .._options import Option, OptionError
from .layout import LINE, LINE_END, SAMPLE_ROWS, Layout, Row
from .opening import File
from .options import ReadOptions

BLOCK_CHARACTERS = 2**22  # Also the longest row.
_EXCEL_HINT = re.compile(r'"?sep=(.)"? *(?=[\r\n])', re.IGNORECASE)
_INSIDE_QUOTES = '(?:[^"]++|"")*+'


class _Block(NamedTuple):
    line: int
    text: str


def delimited_cells(
    file: IO[str], options: ReadOptions, path: File
) -> tuple[Layout | None, Iterator[pyarrow.Table], str]:
    """The layout if there are rows, the body, and the separator."""
    for _ in range(options.skip_rows):
        file.readline(BLOCK_CHARACTERS)
    start, separator = file.read(BLOCK_CHARACTERS), options.delimiter
    if hint := _EXCEL_HINT.match(start):
        separator, start = separator or hint[1], start[hint.end() :]
    separator = separator or _find_separator(list(islice(_lines(start), SAMPLE_ROWS)), path)
    blocks = _blocks(start, file, options.skip_rows + 1, separator, path)
    first = next(blocks, _Block(1, ""))
    layout = Layout.find(_rows(first, separator, path), options.names, path)
    if layout is None:
        return None, iter(()), separator
    above = sum(map(len, islice(_lines(first.text), layout.first_line - first.line)))
    first = _Block(layout.first_line, first.text[above:])
    return layout, (_parsed(it, separator, layout) for it in chain([first], blocks) if it.text), separator


def _blocks(text: str, file: IO[str], line: int, separator: str, path: File) -> Iterator[_Block]:
    """Whole rows, with no spaces before a quoted cell."""
    ends = re.escape(separator) + r"\r\n"
    starts_cell = f"(?<![^{ends}])"
    quoted = f'{starts_cell}"{_INSIDE_QUOTES}"(?![^{ends}])'
    whole_rows = re.compile(rf'(?:(?:[^"\r\n]++|{quoted}|(?<=[^{ends}])")*+[\r\n])*+')
    while text:
        more = file.read(BLOCK_CHARACTERS)
        if text[-1] + more[:1] == "\r\n" or not (more or text.endswith("\n")):
            text, more = text + "\n", more[1:]
        if "\0" in text:
            raise _not_text(line + _line_ends(text[: text.index("\0")]), path)
        if separator == " " or (' "' in text and re.search(f'{starts_cell} +"', text)):
            text = re.sub(f'{starts_cell} *+("{_INSIDE_QUOTES}"?)?', r"\1", text)
        match = whole_rows.match(text) if '"' in text else None
        end = match.end() if match else max(text.rfind("\n"), text.rfind("\r")) + 1
        if not end and (not more or len(text) >= BLOCK_CHARACTERS):
            raise _not_split(line, separator, path) if _line_ends(text) else _too_long(line, path)
        if block := text[:end]:
            yield _Block(line, block)
        line, text = line + _line_ends(block), text[end:] + more


def _parsed(block: _Block, separator: str, layout: Layout) -> pyarrow.Table:
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    delimiter = separator if separator.isascii() else "\x1f"  # pyarrow splits at one byte.
    data = block.text.replace(separator, delimiter).encode()
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=layout.places),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(layout.places, pyarrow.large_string())
        ),
    )
    heights = np.ones(len(table) + len(ragged), dtype=np.int64)
    regular = np.delete(np.arange(len(heights)), list(ragged))
    if len(heights) < _line_ends(block.text):
        heights[list(ragged)] += np.array(list(map(_line_ends, ragged.values())), dtype=np.int64)
        heights[regular] += sum(_count(column, LINE_END) for column in table.columns)
    lines = block.line + heights.cumsum() - heights
    table = table.append_column(LINE, pyarrow.array(lines[regular]))
    if ragged:
        rows = (_rows(_Block(int(lines[at]), text), delimiter, layout.path) for at, text in ragged.items())
        table = pyarrow.concat_tables([table, layout.table(chain.from_iterable(rows))]).sort_by(LINE)
    for index, name in enumerate(layout.places):
        if delimiter != separator:
            restored = pyarrow.compute.replace_substring(table[name], delimiter, separator)
            table = table.set_column(index, name, restored)
        if separator == "\t" and heights.max() > 1:
            _refuse_rows_in_a_cell(table, name, layout)
    return table


def _rows(block: _Block, separator: str, path: File) -> Iterator[Row]:
    """Rows whose width is not known: the first of a file, and ragged ones."""
    reader, line = csv.reader(_lines(block.text), delimiter=separator, skipinitialspace=True), block.line
    try:
        for cells in reader:
            yield line, cells
            line = block.line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"Line {line:,} of {path} cannot be read ({error}). Shorten that cell.") from error


def _refuse_rows_in_a_cell(table: pyarrow.Table, name: str, layout: Layout) -> None:
    """Many programs write tabs with no quoting, and two stray quotation marks then join the rows between."""
    tabs, breaks = _count(table[name], "\t"), _count(table[name], "\n")
    for at in np.flatnonzero((tabs > 0) & (tabs == breaks * (len(layout.places) - 1))):
        raise _not_split(table[LINE][at].as_py(), "\t", layout.path)


def _count(column: pyarrow.ChunkedArray, pattern: str) -> np.typing.NDArray[np.int64]:
    return np.asarray(pyarrow.compute.count_substring_regex(column, pattern), dtype=np.int64)


def _line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _find_separator(sample: list[str], path: File) -> str:
    """The separator that splits the most lines into one and the same number of cells."""
    fits = {separator: _fit(sample, separator) for separator in "\t;,|"}
    best = max(fits, key=lambda separator: fits[separator])
    if fits[best][0] > 0.5:
        return best
    if _fit(sample, " ")[0] > 0.9 and path.suffix.lower() not in (".csv", ".tsv"):
        return " "
    return best if fits[best][0] > 0.2 else ","


def _fit(sample: list[str], separator: str) -> tuple[float, int]:
    """The share of rows that have the commonest width, and that width."""
    try:
        rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0.0, 0
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return (count / widths.total(), width) if width > 1 else (0.0, 0)


def _not_split(line: int, separator: str, path: File) -> ValueError:
    return OptionError(
        f"Line {line:,} of {path} cannot be split at {separator!r}, or takes in the rows under it. Look "
        "there for a quotation mark that is not closed or doubled, or give the right ",
        Option("separator"),
        ".",
    )


def _too_long(line: int, path: File) -> ValueError:
    return ValueError(
        f"Line {line:,} of {path} is longer than the limit of {BLOCK_CHARACTERS:,} characters. Check that "
        "the file is a table, with one row on each line."
    )


def _not_text(line: int, path: File) -> ValueError:
    return OptionError(
        f"Line {line:,} of {path} holds a NUL character, so the file is damaged or is not text. If it is "
        "UTF-16 with no byte-order mark, give ",
        Option("encoding", "utf-16-le"),
        ".",
    )
