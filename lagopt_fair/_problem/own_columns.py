"""The table's own columns, for an estimator of the user's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._features.columns import LeftOut
from .._features.numbers import numbers_of
from .._features.task import Task
from .._table.cells import Cells
from .._table.chunks import Chunk
from .._table.frame import find_columns
from .config import Config


@dataclass(frozen=True)
class OwnColumns:
    """The columns that the estimator gets, with their dtypes in the fit. With no estimator there are none."""

    dtypes: Mapping[str, Any]
    sensitive: tuple[str, ...] = ()

    @classmethod
    def learn(cls, chunk: Chunk, task: Task, config: Config) -> "OwnColumns":
        if config.estimator is None:
            return cls({})
        # A Pipeline may name a column that happens not to vary.
        names = {
            column.name
            for column in task.schema.columns
            if not isinstance(column, LeftOut) or column.reason in ("constant", "empty")
        }
        seen = task.groups.columns if config.needs_sensitive else ()
        assert chunk.sensitive is not None
        dtypes = {
            name: (chunk.sensitive if name in seen else chunk.frame)[name].dtype
            for name in chunk.frame.columns
            if name in names or name in seen
        }
        return cls(dtypes, tuple(name for name in seen if name in dtypes))

    def of(self, chunk: Chunk) -> pd.DataFrame:
        columns = {}
        for name, dtype in self.dtypes.items():
            source = chunk.sensitive if name in self.sensitive else chunk.frame
            assert source is not None
            columns[name] = _as_in_the_fit(source[find_columns(source, [name])[0]], name, dtype).array
        return pd.DataFrame(columns, index=range(len(chunk)))


def numbers_by_row(column: "pd.Series[Any]", name: str) -> Any:
    cells = Cells.read(column, name).without_markers()
    return cells.per_row(numbers_of(cells), np.nan)


def _as_in_the_fit(column: "pd.Series[Any]", name: str, dtype: Any) -> "pd.Series[Any]":
    """A dtype depends on the other rows of a batch, and a row's score must not."""
    if isinstance(dtype, pd.CategoricalDtype):
        return column.astype("category").cat.set_categories(dtype.categories, ordered=bool(dtype.ordered))
    was_number, is_number = dtype.kind in "iuf", column.dtype.kind in "iuf"
    if was_number and not is_number:
        return pd.Series(numbers_by_row(column, name))
    if is_number and dtype.kind in "OU":
        cells = Cells.read(column, name)
        return pd.Series(cells.per_row(np.array(cells.keys, dtype=object), np.nan), dtype=object)
    return column
