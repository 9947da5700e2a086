"""Text that is a plain number or an ISO 8601 time, converted by Arrow with no Python work for each value."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._table.cells import Cells

_NUMBER = r"^-?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$"  # A float would merge longer codes.
_DAY, _TIME = r"[1-9]\d{3}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO = {None: rf"^{_DAY}({_TIME})?$", "UTC": rf"^{_DAY}{_TIME}(Z|[-+]\d\d(:?\d\d)?)$"}
_FIRST_ROWS = 1_000


def plain_values(column: pd.Series[Any], *, is_date: bool) -> NDArray[np.float64]:
    """Each row's number or seconds, and NaN for a row that is not plain text of that kind."""
    if pd.api.types.infer_dtype(column) != "string":
        return np.full(len(column), np.nan)
    texts = _texts(column)
    return in_seconds(iso_times(texts)) if is_date else _numbers(texts)


def as_typed(column: pd.Series[Any], name: str) -> pd.Series[Any]:
    """As numbers or times, if it is a long column of such text with many values. Otherwise as it is."""
    if len(column) <= _FIRST_ROWS or pd.api.types.infer_dtype(column) != "string":
        return column
    first = _texts(column.iloc[:_FIRST_ROWS])
    for convert in (_numbers, iso_times):
        if pd.Series(convert(first)).nunique() > _FIRST_ROWS / 10:
            typed: pd.Series[Any] = pd.Series(convert(_texts(column)))
            if not len(Cells.read(column[typed.isna().to_numpy()], name).without_markers()):
                return typed
    return column


def iso_times(texts: pa.Array) -> NDArray[np.datetime64]:
    """In UTC, and NaT for any other text."""
    times = np.full(len(texts), np.datetime64("NaT", "us"))
    for zone, shape in _ISO.items():
        if np.isnat(times).any() and (fits := matches(texts, shape)).any():
            with suppress(pa.ArrowInvalid):  # Such as February 30th, which `dates_of` names.
                times[fits] = np.asarray(texts.filter(fits).cast(pa.timestamp("us", zone)))
    return times


def in_seconds(times: NDArray[np.datetime64]) -> NDArray[np.float64]:
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6)


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _numbers(texts: pa.Array) -> NDArray[np.float64]:
    numbers = pc.if_else(matches(texts, _NUMBER), texts, None).cast(pa.float64())
    return np.asarray(pc.add(numbers, 0.0))  # The sum makes -0 into 0.


def _texts(column: pd.Series[Any]) -> pa.Array:
    return pa.array(column, from_pandas=True).cast(pa.large_string())
