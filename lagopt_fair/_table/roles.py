"""Which of the caller's columns are features, which are sensitive, and which is the label."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .frame import TableWarning, as_frame, find_columns
from .read import Table


def has_names(table: Any) -> bool:
    """Whether the columns can be found by name, and not by position alone."""
    if isinstance(table, Table):
        return True
    if isinstance(table, list) and table:
        table = table[0]
    if isinstance(table, np.ndarray):
        return table.dtype.names is not None
    names = getattr(
        table, "column_names", getattr(table, "columns", table if isinstance(table, dict) else None)
    )
    return names is not None and any(isinstance(name, str) for name in names)


def sensitive_columns(frame: pd.DataFrame, names: str | Sequence[str] | None, given: Any) -> pd.DataFrame:
    """The columns `names` of the table, or else `given`: fairlearn's `sensitive_features`."""
    names = [names] if isinstance(names, str) else [str(name) for name in (() if names is None else names)]
    if given is None:
        if not names:
            raise ValueError("Name the sensitive columns with sensitive=[...], or pass sensitive_features=.")
        return frame[list(dict.fromkeys(find_columns(frame, names)))]
    if np.ndim(given) == 1:
        name = getattr(given, "name", None)
        given = {name if isinstance(name, str) and name else "sensitive": _as_series(given)}
    columns = as_frame(given)
    if not has_names(given):
        # The made-up names of an array's columns would be taken for those of X.
        columns = columns.set_axis([f"sensitive{index}" for index in range(columns.shape[1])], axis=1)
    _check_length("sensitive_features", len(columns), len(frame))
    if not names or set(names) <= set(columns.columns):
        return columns[names or list(columns.columns)]
    if len(names) != columns.shape[1]:
        raise ValueError(f"sensitive_features has {columns.shape[1]} columns, but must give {names}.")
    return columns.set_axis(names, axis=1)


def label_column(frame: pd.DataFrame, y: Any) -> "pd.Series[Any]":
    if not hasattr(y, "__len__"):
        y = np.asarray(y)
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = as_frame(y).iloc[:, 0]
    if np.ndim(y) != 1:
        raise ValueError(f"y must be one column of labels, not of shape {np.shape(y)}.")
    _check_length("y", len(y), len(frame))
    return _as_series(y)


def feature_columns(
    frame: pd.DataFrame, sensitive: pd.DataFrame, id_name: str | None, y: "pd.Series[Any] | None"
) -> pd.DataFrame:
    left_out = [*sensitive.columns, *find_columns(frame, [id_name] if id_name else [])]
    if y is not None and y.name in frame.columns and frame[str(y.name)].reset_index(drop=True).equals(y):
        if y.name not in left_out:
            warnings.warn(
                f"X holds the label '{y.name}', which is left out of z.", TableWarning, stacklevel=4
            )
        left_out.append(str(y.name))
    return frame.drop(columns=left_out, errors="ignore")


def _as_series(values: Any) -> "pd.Series[Any]":
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    return pd.Series(values.to_pandas() if hasattr(values, "to_pandas") else values)


def _check_length(argument: str, length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(
            f"{argument} has {length:,} rows and the table has {rows:,}. They must match row for row."
        )
