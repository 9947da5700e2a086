"""How much of a file is in memory at once."""

from collections.abc import Iterable, Iterator

import pyarrow

MAX_COLUMNS = 2_000
CHUNK_ROWS = 65_536
CHUNK_BYTES = 2**23  # Reading holds several copies of a chunk.
_CHUNK_CELLS = 6_000_000


def chunk_rows(width: int, path: object, cells: int = 0) -> int:
    """`cells` is how many values a row has, if lists make that more than the `width`."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer, or give one-hot "
            "columns as one category column each."
        )
    return min(CHUNK_ROWS, max(1, _CHUNK_CELLS // max(width, cells, 1)))


def rechunked(tables: Iterable[pyarrow.Table], rows: int, fewest: int = 1) -> Iterator[pyarrow.Table]:
    """Chunks of so many rows, or fewer if they are long. Under `fewest` last rows join the chunk before."""
    held, size = None, 0
    for table in tables:
        held, size = table if held is None else pyarrow.concat_tables([held, table]), size + table.nbytes
        while len(held) >= fewest + (cut := min(rows, 1 + CHUNK_BYTES * len(held) // max(size, 1))):
            yield held[:cut]
            held = held[cut:]
            size = held.nbytes
    if held is not None and len(held):
        yield held
