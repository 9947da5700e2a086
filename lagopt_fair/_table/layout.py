"""Finding the table among a file's rows: titles above it, its header, its body."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

import pandas as pd

from .._options import Option, OptionError
from .records import BLANKS, NUMBER, refuse_other_rows
from .size import chunk_rows

Row = tuple[int, list[str]]  # The line number and the cells.

TEXT = pd.StringDtype("pyarrow")
_SAMPLE_ROWS = 200
_CELLS_PER_CHUNK = 500_000  # Python strings are large, so only this many exist at once.


def text_chunks(
    rows: Iterator[Row], names: Sequence[str] | None, path: Path, may_be_empty: bool = False
) -> Iterator[pd.DataFrame]:
    """The body under its column names, every cell as stripped text, indexed by line number."""
    rows = (row for row in rows if "".join(row[1]).strip())
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample and may_be_empty:
        return
    if not sample:
        raise OptionError(
            f"{path} has no rows. Check that it is the right file, and any ", Option("skip_rows"), "."
        )
    header, body = _split_named(sample, names, path) if names else _split_headed(sample, path)
    if not body and may_be_empty:
        return
    if not body:
        raise ValueError(f"{path} has a header but no rows under it. Export the table again with its rows.")
    width = max(len(header), _commonest([len(cells) for _, cells in body]))
    header += [""] * (width - len(header))
    size, rows = chunk_rows(width, path), chain(body, rows)
    kept: dict[int, str] = {}
    ahead = list(islice(rows, 1))
    while ahead:
        chunk = _read_body(chain(ahead, islice(rows, max(size - len(ahead), 0))), header, path)
        # A few last rows join this chunk, since the checks that compare rows need many.
        ahead = list(islice(rows, _SAMPLE_ROWS))
        if 0 < len(ahead) < _SAMPLE_ROWS:
            chunk, ahead = pd.concat([chunk, _read_body(iter(ahead), header, path)]), []
        is_first = not kept
        kept = kept or _names(chunk, header, path)
        for index in sorted(set(range(width)) - kept.keys()):
            if (chunk[index] != "").any():
                raise _unnamed(index, header, path)
        chunk = chunk[list(kept)].set_axis(list(kept.values()), axis="columns")
        refuse_other_rows(chunk, path, is_first=is_first, is_last=not ahead)
        yield chunk


def _split_named(sample: list[Row], names: Sequence[str], path: Path) -> tuple[list[str], list[Row]]:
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


def _split_headed(sample: list[Row], path: Path) -> tuple[list[str], list[Row]]:
    width = _commonest([_filled_width(cells) for _, cells in sample])
    start = next((index for index, (_, cells) in enumerate(sample) if not _is_title(cells, width)), 0)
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


def _read_body(rows: Iterator[Row], header: list[str], path: Path) -> pd.DataFrame:
    width, chunks = len(header), []
    needed = _filled_width(header)
    while chunk := list(islice(rows, _CELLS_PER_CHUNK // width + 1)):
        for line, cells in chunk:
            if len(cells) == width:
                continue
            if len(cells) < needed or _filled_width(cells) > width:
                raise OptionError(
                    f"Line {line:,} of {path} has {len(cells)} cells where the table has {needed} columns. "
                    "Correct or delete that line, and quote any cell that holds the separator. If the "
                    "table was misread, give ",
                    Option("separator"),
                    ", or ",
                    Option("skip_rows"),
                    " for the lines above the header.",
                )
            cells[:] = (cells + [""] * width)[:width]
        lines, cell_rows = zip(*chunk, strict=True)
        chunks.append(pd.DataFrame(list(cell_rows), index=list(lines), dtype=object).astype(TEXT))
    table = pd.concat(chunks)
    return pd.DataFrame({index: table[index].str.strip() for index in range(width)})


def _names(table: pd.DataFrame, header: list[str], path: Path) -> dict[int, str]:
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


def _unnamed(index: int, header: list[str], path: Path) -> ValueError:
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
