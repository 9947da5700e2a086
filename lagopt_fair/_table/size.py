"""How much of a file is in memory at once."""

from pathlib import Path

MAX_COLUMNS = 2_000
CHUNK_ROWS = 65_536
_CHUNK_CELLS = 6_000_000


def chunk_rows(width: int, path: Path, cells: int = 0) -> int:
    """`cells` is how many values a row has, if lists make that more than the `width`."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer, or give one-hot "
            "columns as one category column each."
        )
    return min(CHUNK_ROWS, max(1, _CHUNK_CELLS // max(width, cells, 1)))
