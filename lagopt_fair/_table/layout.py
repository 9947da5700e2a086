"""Finding the table among a file's rows: titles above it, its header, its body."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from .._options import Option, OptionError
from .opening import File
from .records import BLANKS, NUMBER, refuse_other_rows
from .size import chunk_rows, rechunked
from .spelling import MISSING_AMONG_NUMBERS, MISSING_ANYWHERE, key_of, number_of

Row = tuple[int, list[str]]  # The line number and the cells.

TEXT = pd.StringDtype("pyarrow")
LINE = "line"
LINE_END = r"\r\n?|\n"
SAMPLE_ROWS = 200
_CODE = re.compile(r"[A-Za-z]{0,3}_?[0-9][\w.]*")


@dataclass(frozen=True)
class Layout:
    """A body is given as tables of text whose columns are the `places` and then `LINE`."""

    path: File
    header: list[str]
    first_line: int  # Of the body.

    @classmethod
    def find(cls, rows: Iterable[Row], names: Sequence[str] | None, path: File) -> "Layout | None":
        """From a file's first rows. None if all are empty."""
        sample = list(islice((row for row in rows if "".join(row[1]).strip()), SAMPLE_ROWS))
        if not sample:
            return None
        header, body = _split_named(sample, names, path) if names else _split_headed(sample, path)
        width = max(len(header), _commonest([len(cells) for _, cells in body or sample]))
        chunk_rows(width, path)
        last_line = sample[-1][0] + len(re.findall(LINE_END, "".join(sample[-1][1])))
        return cls(path, header + [""] * (width - len(header)), body[0][0] if body else last_line + 1)

    @property
    def places(self) -> list[str]:
        return [str(index) for index in range(len(self.header))]

    def table(self, rows: Iterable[Row]) -> pyarrow.Table:
        """Rows that may have more or fewer empty cells at their end than the header."""
        width, needed = len(self.header), _filled_width(self.header)
        lines, cell_rows = [], []
        for line, cells in rows:
            if not (filled := _filled_width(cells)):
                continue
            if len(cells) < needed or filled > width:
                raise OptionError(
                    f"Line {line:,} of {self.path} has {len(cells)} cells where the table has {needed} "
                    "columns. Correct or delete that line, and quote any cell that holds the separator. If "
                    "the table was misread, give ",
                    Option("separator"),
                    ", or ",
                    Option("skip_rows"),
                    " for the lines above the header.",
                )
            lines.append(line)
            cell_rows.append((cells + [""] * width)[:width])
        columns = [pyarrow.array([row[at] for row in cell_rows], "large_string") for at in range(width)]
        return pyarrow.table([*columns, pyarrow.array(lines, "int64")], [*self.places, LINE])

    def chunks(self, body: Iterable[pyarrow.Table]) -> Iterator[pd.DataFrame]:
        """The body under its column names, every cell as stripped text, indexed by line number."""
        header, path = self.header, self.path
        kept: dict[int, str] = {}
        # The checks that compare rows need many, also in the last chunk.
        tables = rechunked(map(_stripped, body), chunk_rows(len(header), path), fewest=SAMPLE_ROWS)
        for table, after in pairwise(chain(tables, [None])):
            assert table is not None
            chunk = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowStringArray, table.columns[:-1]))))
            chunk.index = pd.Index(table[LINE].to_numpy())
            is_first = not kept
            kept = kept or _names(chunk, header, path)
            for index in sorted(set(range(len(header))) - kept.keys()):
                if (chunk[index] != "").any():
                    raise _unnamed(index, header, path)
            chunk = chunk[list(kept)].set_axis(list(kept.values()), axis="columns")
            refuse_other_rows(chunk, path, is_first=is_first, is_last=after is None)
            yield chunk


def _stripped(table: pyarrow.Table) -> pyarrow.Table:
    """Without the spaces around cells, and without empty rows."""
    columns = [pyarrow.compute.utf8_trim_whitespace(column) for column in table.columns[:-1]]
    is_filled = np.zeros(len(table), dtype=bool)
    for column in columns:
        is_filled |= np.asarray(pyarrow.compute.binary_length(column)) > 0
        if is_filled.all():
            break
    table = pyarrow.table([*columns, table[LINE]], table.column_names)
    return table if is_filled.all() else table.filter(is_filled)


def _split_named(sample: list[Row], names: Sequence[str], path: File) -> tuple[list[str], list[Row]]:
    header = [name.strip() for name in names]
    width = max(_filled_width(cells) for _, cells in sample)
    if width > len(header) or _commonest([len(cells) for _, cells in sample]) < len(header):
        raise OptionError(
            Option("names"),
            f" gives {len(header)} names, but {path} has {width} columns. Give one name for each column, "
            "and check the ",
            Option("separator"),
            ".",
        )
    start = next(index for index, (_, cells) in enumerate(sample) if len(cells) >= min(2, len(header)))
    if [cell.strip().casefold() for cell in sample[start][1]] == [name.casefold() for name in header]:
        start += 1
    return header, sample[start:]


def _split_headed(sample: list[Row], path: File) -> tuple[list[str], list[Row]]:
    width = _commonest([_filled_width(cells) for _, cells in sample])
    start = next((index for index, (_, cells) in enumerate(sample) if not _is_title(cells, width)), 0)
    start += _is_row_of_codes([cells for _, cells in sample[start : start + 30]])
    line, cells = sample[start]
    header = [cell.strip().lstrip("\ufeff") for cell in cells[: _filled_width(cells)]]
    body = sample[start + 1 :]
    if _looks_like_data(header, body):
        raise OptionError(
            f"{path} seems to have no header: line {line} ({', '.join(header[:4])}, ...) looks like a row "
            "of data. Name the columns with ",
            Option("names"),
            ". If that line is the header, add ",
            Option("skip_rows", line),
            " to replace it.",
        )
    return header, body


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(bool(cell.strip()) for cell in cells)
    return filled < width / 2 or (_filled_width(cells) == 1 and width > 1)


def _is_row_of_codes(rows: list[list[str]]) -> bool:
    """Whether X1, X2, ... stand above a row of different names, with numbers under some of those."""
    if len(rows) < 10 or len({len(cells) for cells in rows}) > 1:
        return False
    codes, names, *body = ([cell.strip() for cell in cells[: _filled_width(rows[1])]] for cells in rows)
    columns = list(zip(names, *body, strict=True))
    return (
        sum(bool(_CODE.fullmatch(cell)) for cell in codes) > len(codes) / 2
        and len(set(names)) == len(names)
        and all(map(_may_be_name, names if names[0] else names[1:]))
        and not any(name in under for name, *under in columns)
        and sum(all(map(NUMBER.fullmatch, under)) for _, *under in columns) > 1
    )


def _may_be_name(cell: str) -> bool:
    key = key_of(cell)
    is_number = NUMBER.fullmatch(cell) or not np.isnan(number_of(key))
    return not is_number and key not in MISSING_ANYWHERE | MISSING_AMONG_NUMBERS


def _looks_like_data(header: list[str], body: list[Row]) -> bool:
    """Whether most cells of the supposed header are like the cells under them."""
    numbers = [float(cell.replace(",", ".")) for cell in header if NUMBER.fullmatch(cell)]
    if len(numbers) > 1 and all(high - low == 1 for low, high in pairwise(numbers)):
        return False  # Columns named 0, 1, 2 or 2019, 2020.
    alike = len(numbers)
    for index, name in enumerate(header):
        if name in BLANKS or NUMBER.fullmatch(name):
            continue
        under = [cells[index].strip() for _, cells in body if index < len(cells)]
        if not numbers and sum(bool(NUMBER.fullmatch(cell)) for cell in under) > len(under) / 2:
            return False  # A word above numbers is a name, even if joined exports repeat it further down.
        alike += name in under
    return alike > 0 and alike >= sum(name not in BLANKS for name in header) / 2


def _names(table: pd.DataFrame, header: list[str], path: File) -> dict[int, str]:
    """By place, those of the columns that are kept."""
    kept = [index for index, name in enumerate(header) if name or (table[index] != "").any()]
    names = [header[index] for index in kept]
    if not names[0] and "index" not in names:
        names[0] = "index"  # pandas and R write their row labels under an empty name.
    if "" in names:
        raise _unnamed(kept[names.index("")], header, path)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise OptionError(
            f"{path} has more than one column named {repeated[0]!r}. Rename one. If the first line is not "
            "the header, pass over it with ",
            Option("skip_rows"),
            ", or give ",
            Option("names"),
            " for a file with no header.",
        )
    return dict(zip(kept, names, strict=True))


def _unnamed(index: int, header: list[str], path: File) -> ValueError:
    return OptionError(
        f"Column {index + 1} of {path} has values but no name in the header ({', '.join(header[:4])}, ...). "
        "Name it. If that line is not the header, pass over it with ",
        Option("skip_rows"),
        "; if the cells are split wrongly, give ",
        Option("separator"),
        ".",
    )


def _filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def _commonest(widths: list[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))
