"""The file that is handed out."""

import re
import warnings
from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._table.chunks import Chunk, Chunks
from .._table.frame import find_columns
from .._table.ids import without_dictionary
from .._table.parquet import is_parquet
from .._table.sample import TableSample
from .._table.write import write_table
from .._verdict import LimitWarning
from .encoding import released
from .fitted import Fitted


def write_release(fitted: Fitted, table: Chunks | TableSample, path: str | PathLike[str]) -> int:
    """Write the id, if there is one, and z. Returns the number of rows."""
    refuse_id_like_z(fitted.id_column)
    order, as_text = _Order(len(fitted.task.groups)), not is_parquet(path)

    def tables() -> Iterator[pd.DataFrame]:
        for chunk, rows, z in released(fitted, table):
            order.add(rows.group.numpy())
            if as_text:  # A float32 is printed with too few digits for a reader of float64 to get it back.
                z = z.astype(dict.fromkeys(z.select_dtypes(np.float32).columns, np.float64))
            if fitted.id_column is not None:
                z = pd.concat(
                    [ids_to_write(chunk, fitted.id_column, as_text).rename(fitted.id_column), z], axis=1
                )
            yield z

    write_table(tables(), path)
    if order.follows_groups:
        warnings.warn(
            "The table is sorted by group, so the order of the released rows gives the groups away, and no "
            "limit covers that. Shuffle the release before you hand it out.",
            LimitWarning,
            stacklevel=3,
        )
    return int(order.sizes.sum())


def ids_to_write(chunk: Chunk, id_column: str, as_text: bool) -> "pd.Series[Any]":
    """As they came, but in a text file other types get the spelling that reads back as the same id."""
    ids = without_dictionary(chunk.frame[find_columns(chunk.frame, [id_column])[0]].reset_index(drop=True))
    if as_text and pd.api.types.infer_dtype(ids) not in ("string", "integer"):
        return pd.Series(chunk.ids)
    return ids


class _Order:
    """How often the group changes from one row to the next."""

    def __init__(self, n_groups: int) -> None:
        self.sizes = np.zeros(n_groups)
        self._changes = 0

    def add(self, group: NDArray[np.int64]) -> None:
        self.sizes += np.bincount(group, minlength=len(self.sizes))
        self._changes += int(np.count_nonzero(np.diff(group)))

    @property
    def follows_groups(self) -> bool:
        """The factor of 10 allows for chance, and for a person's rows that stand together."""
        by_chance = self.sizes.sum() - (self.sizes**2).sum() / self.sizes.sum()
        return bool(by_chance > 20 and self._changes < by_chance / 10)


def refuse_id_like_z(id_column: str | None) -> None:
    if id_column is not None and re.fullmatch("z[0-9]+", id_column):
        raise ValueError(f"The id column is named {id_column!r}, like a column of z. Rename it.")
