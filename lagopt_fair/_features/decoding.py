"""From a decoder's beliefs about the codes back to cells of the table's own columns."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._table.spelling import key_order
from .columns import Binned, Category, Flag, Value
from .likelihood import Beliefs
from .reals import Real
from .schema import Schema

_BOOLEANS = {"True": True, "False": False, "true": True, "false": False}


def likeliest_cells(schema: Schema, beliefs: Beliefs) -> pd.DataFrame:
    """The mode of a flag or category, the median of a number or date, and the mean of a real.

    A column's dtype follows from the schema alone, so it is the same for any rows.
    """
    flags, reals = beliefs.flags.numpy() > 0.5, beliefs.reals.numpy()
    shares = beliefs.categories.split(list(schema.category_sizes), dim=1)
    below = beliefs.bins.split([len(each) + 1 for each in schema.bin_shares], dim=1)
    cells = {}
    for column, at, missing_flag in schema.places():
        is_missing = np.zeros(len(flags), bool) if missing_flag is None else flags[:, missing_flag]
        if isinstance(column, Real):
            cells[column.name] = _reals(column, reals[:, at : at + column.size], is_missing)
            continue
        if isinstance(column, Flag):
            values, codes = _own_values(column), flags[:, at].astype(np.int64)
        elif isinstance(column, Category):
            # The pooled slot, which is last, stands for no one value.
            values, codes = _own_values(column), shares[at][:, : max(1, column.size - 1)].argmax(1).numpy()
            is_missing = codes == len(column.keys)
        else:
            values, codes = _bin_values(column), (below[at][:, 1:-1] < 0.5).sum(1).numpy()
        if isinstance(column, Category | Binned) and column.has_missing:
            values = values.reindex(range(len(values) + 1))
        cells[column.name] = values.reindex(np.where(is_missing, -1, codes)).reset_index(drop=True)
    return pd.DataFrame(cells)


def _own_values(column: Flag | Category) -> "pd.Series[Any]":
    values = column.values or _keys_as_values(column.keys)
    if all(value in _BOOLEANS for value in values):
        return pd.Series([_BOOLEANS[str(value)] for value in values], dtype=bool)
    return pd.Series(values)


def _keys_as_values(keys: tuple[str, ...]) -> tuple[Value, ...]:
    """Format 1 stores no spellings."""
    are_numbers = all(np.isfinite(key_order(key)[0]) for key in keys)
    return tuple(pd.to_numeric(pd.Series(keys)).tolist()) if are_numbers else keys


def _bin_values(column: Binned) -> "pd.Series[Any]":
    values = np.array(column.medians or _within_edges(column.edges))
    if column.is_date:
        return pd.Series((values * 1e6).round().astype("datetime64[us]"))
    is_whole = ((values == np.floor(values)) & (np.abs(values) < 2**53)).all()
    return pd.Series(values.astype(np.int64) if is_whole else values)


def _within_edges(edges: tuple[float, ...]) -> list[float]:
    """Format 1 stores no medians. Nothing is known past the outer edges, so they stand for those bins."""
    if not edges:
        return [np.nan]
    inner = np.array(edges[:-1]) / 2 + np.array(edges[1:]) / 2
    return [edges[0], *inner, np.nextafter(edges[-1], np.inf)]


def _reals(column: Real, scores: NDArray[np.float32], is_missing: NDArray[np.bool_]) -> "pd.Series[Any]":
    values = (scores * column.deviations + column.means).astype(np.float32)
    if column.is_list:
        return pd.Series(
            [None if gap else row for row, gap in zip(values, is_missing, strict=True)], dtype=object
        )
    return pd.Series(values[:, 0]).mask(is_missing)
