"""The file of a classifier's decisions."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from .._table.chunks import Chunk
from .._table.parquet import is_parquet
from .._table.write import write_table
from .staging import ids_to_write

COLUMN = "prediction"


def write_predictions(
    decisions: Iterable[tuple[Chunk, NDArray[Any]]], id_column: str | None, path: str | PathLike[str]
) -> int:
    """Write the id, if there is one, and the class. Returns the number of rows."""
    if id_column == COLUMN:
        raise ValueError(f"The id column is named {COLUMN!r}, like the column of decisions. Rename it.")
    sizes = []

    def tables() -> Iterator[pd.DataFrame]:
        for chunk, decided in decisions:
            sizes.append(len(chunk))
            table = pd.DataFrame({COLUMN: decided})
            if id_column is not None:
                table.insert(0, id_column, ids_to_write(chunk, id_column, not is_parquet(path)))
            yield table

    write_table(tables(), path)
    return sum(sizes)
