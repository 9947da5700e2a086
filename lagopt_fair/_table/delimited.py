"""The rows of a CSV or TSV file, as text."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from .._options import Option, OptionError
from .layout import Row
from .options import ReadOptions

_SAMPLE_LINES = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def delimited_rows(path: Path, options: ReadOptions) -> tuple[Iterator[Row], str]:
    """The rows with their line numbers, and the separator."""
    lines = islice(_lines(path, options.codec), options.skip_rows, None)
    sample = list(islice(lines, _SAMPLE_LINES))
    separator = options.delimiter
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        separator, sample[0] = separator or hint[1], "\n"
    separator = separator or _find_separator(sample, path)
    return _rows(chain(sample, lines), separator, options.skip_rows, path), separator


def _lines(path: Path, encoding: str) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding, newline="") as file:
            for number, line in enumerate(file, start=1):
                if "\0" in line:
                    raise OptionError(
                        f"Line {number:,} of {path} holds a NUL character, which text does not. Remove it, "
                        "or give ",
                        Option("encoding", "utf-16"),
                        " if that is how the file was saved.",
                    )
                yield line
    except UnicodeError as error:
        raise OptionError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Give its encoding with ",
            Option("encoding"),
            ", such as cp1252 or utf-16, or save it as CSV UTF-8.",
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from error


def _rows(lines: Iterable[str], separator: str, skipped: int, path: Path) -> Iterator[Row]:
    # The standard reader, unlike that of pandas, shows a short row as short instead of padding it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if separator == "\t" and skipped + reader.line_num > line and _holds_whole_rows(cells):
                raise csv.Error("a quoted cell takes in the rows under it")
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise OptionError(
            f"Line {line:,} of {path} cannot be split at {separator!r} ({error}). Look there for a "
            "quotation mark that is not closed or doubled, or give the right ",
            Option("separator"),
            ".",
        ) from error


def _holds_whole_rows(cells: list[str]) -> bool:
    """Many programs write tabs with no quoting, and two stray quotation marks then join the rows between."""
    return any(0 < cell.count("\t") == cell.count("\n") * (len(cells) - 1) for cell in cells)


def _find_separator(sample: list[str], path: Path) -> str:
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
