"""Whatever the caller holds as a DataFrame, and its columns by the names that people type."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import scipy.sparse
from numpy.typing import NDArray

from .._options import NamesOptions
from .cells import Cells
from .spelling import MISSING_ANYWHERE, TRUTH, fold, is_boolean, key_of, listed

# The key of `DataFrame.attrs` under which a reader lists the columns that its file calls categories.
DECLARED_CATEGORIES = "lagopt_categories"
# The same for the columns that a sample has emptied, as they hold too much text to be categories.
FREE_TEXT = "lagopt_free_text"
# The key under which a reader notes that the table has decimal commas.
DECIMAL_COMMAS = "lagopt_decimal_commas"
EXACT_IN_A_FLOAT = 2**53
_NULLABLE = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
_VIEWS = {"string_view": "large_string", "binary_view": "large_binary"}


class TableWarning(NamesOptions, UserWarning):
    """The table was read, but part of it was not used as its owner may expect."""


def as_frame(X: object) -> pd.DataFrame:
    """A pandas or polars table, an array or a list of rows as a DataFrame with string column names."""
    if scipy.sparse.issparse(X):
        raise ValueError("X is sparse, and sparse input is not supported. Pass X.toarray() or a DataFrame.")
    frame = _to_pandas(X)
    if not frame.shape[0]:
        raise ValueError(f"The table has no rows (shape={frame.shape}). Pass at least one.")
    if not frame.shape[1]:
        raise ValueError(
            f"The table has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise ValueError(
            "The table has more than one column named "
            f"{listed(names[names.duplicated()].unique().tolist())}. Give each column a name of its own."
        )
    frame = frame.copy(deep=False)
    frame.columns = names
    return without_views(frame)


def without_views(frame: pd.DataFrame) -> pd.DataFrame:
    """Few functions of pandas take Arrow's `string_view` and `binary_view`."""
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.ArrowDtype) and (kind := str(dtype.pyarrow_dtype)) in _VIEWS:
            frame[name] = pd.arrays.ArrowExtensionArray(pyarrow.array(frame[name]).cast(_VIEWS[kind]))
    return frame


def with_exact_integers(frame: pd.DataFrame, source: Any) -> pd.DataFrame:
    """pandas makes floats of whole numbers beside missing ones, which merges long codes.

    `source` is the Arrow or polars table that the frame was made of.
    """
    for name in [name for name, dtype in frame.dtypes.items() if dtype == np.float64]:
        if (np.abs(frame[name].to_numpy()) >= EXACT_IN_A_FLOAT).any():
            cells = source[name] if isinstance(source, pyarrow.Table) else source[name].to_arrow()
            if cells.type in _NULLABLE:
                frame[name] = cells.to_pandas(types_mapper=_NULLABLE.get).array
    return frame


def _to_pandas(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "to_pandas"):
        frame = _to_pandas(X.to_pandas())
        return (
            with_exact_integers(frame, X) if isinstance(X, pyarrow.Table) or hasattr(X, "to_arrow") else frame
        )
    if isinstance(X, dict) or (isinstance(X, list) and X and isinstance(X[0], dict)):
        return pd.DataFrame(X)
    # Rows of mixed cells must not all become strings.
    array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim == 1 and array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim != 2:
        raise ValueError(
            f"Expected a 2D table with rows of equal length, but got a {array.ndim}D {type(X).__name__}. "
            "Reshape your data into rows and columns, or pass a DataFrame."
        )
    return pd.DataFrame(array, columns=[f"x{index}" for index in range(array.shape[1])]).infer_objects()


def find_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The frame's own names for the given ones: exact, or else but for case and spacing."""
    actual = {str(name): fold(str(name)) for name in frame.columns}
    return [name if name in actual else _find_loosely(str(name), actual) for name in names]


def _find_loosely(name: str, actual: dict[str, str]) -> str:
    wanted = fold(name)
    matches = [column for column, folded in actual.items() if folded == wanted]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{name!r} could be any of the columns {listed(matches)}. Spell it exactly.")
    unfolded = {folded: column for column, folded in actual.items()}
    nearest = [unfolded[match] for match in difflib.get_close_matches(wanted, unfolded, cutoff=0.5)]
    hint = f"The nearest names are {listed(nearest)}" if nearest else f"It has {listed(list(actual), 20)}"
    raise ValueError(f"The table has no column {name!r}. {hint}.")


def holds(column: pd.Series[Any], value: str) -> NDArray[np.bool_]:
    """Which rows have this value, in any of its spellings. An empty value is a missing one."""
    cells, key = Cells.read(column, str(column.name)), key_of(value)
    spellings = [key]
    if key in TRUTH and key not in cells.keys and is_boolean(cells.without_markers().keys):
        # N, F and 0 can each mean no, but not one another: these rows may be part of a column that has both.
        spellings = [each for each in TRUTH if TRUTH[each] == TRUTH[key] and len(each + key) > 2]
    return cells.per_row(cells.are_among(spellings), key in MISSING_ANYWHERE)
