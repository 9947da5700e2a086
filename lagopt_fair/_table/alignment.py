"""Pairing a table's rows with those of the arguments that come beside it."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import pandas as pd

from .dask_frames import refuse_dask


def aligned(table_name: str, table: Any, /, **arguments: Any) -> list[Any]:
    """The arguments, each in the order of the table's rows.

    Rows are paired by position, unless an argument has the labels of the table's index in another order. It
    is then aligned by label, or refused where the labels may not mean the same rows.
    """
    refuse_dask(**{table_name: table}, **arguments)
    index = _index_of(table)
    for name, value in arguments.items():
        own = _index_of(value)
        if index is None or own is None:
            continue
        if not _is_reordered(own, index):
            _refuse_nearly_reordered(name, own, table_name, index)
            continue
        if index.has_duplicates:
            raise _ambiguous(name, table_name, "some labels repeat")
        # A shuffled X beside a y that was reset looks just like a shuffled X beside the y from before.
        if _may_be_reset(index) or _may_be_reset(own):
            raise _ambiguous(name, table_name, "one of the two only numbers its rows, as after reset_index")
        rows = pd.DataFrame(value) if isinstance(value, dict) else value
        arguments[name] = rows.iloc[own.get_indexer(index)]
    indexes = {name: own for name, value in arguments.items() if (own := _index_of(value)) is not None}
    for first, second in combinations(indexes, 2):
        if _is_reordered(indexes[first], indexes[second]):
            raise _ambiguous(second, first, f"{table_name} does not have them")
        _refuse_nearly_reordered(second, indexes[second], first, indexes[first])
    return list(arguments.values())


def _index_of(value: Any) -> pd.Index[Any] | None:
    if isinstance(value, dict) and any(isinstance(column, pd.Series) for column in value.values()):
        value = pd.DataFrame(value)
    return value.index if isinstance(value, pd.Series | pd.DataFrame) else None


def _is_reordered(one: pd.Index[Any], other: pd.Index[Any]) -> bool:
    if len(one) != len(other) or one.nlevels != other.nlevels or one.equals(other):
        return False
    # Equal labels in one order can still differ in type, as int64 and Int64 do.
    if one.astype(object).equals(other.astype(object)):
        return False
    return bool(one.isin(other).all() and other.isin(one).all())


def _refuse_nearly_reordered(name: str, own: pd.Index[Any], other_name: str, other: pd.Index[Any]) -> None:
    """Labels that differ only in type, or in a few rows, cannot be aligned but still name the rows."""
    if len(own) != len(other) or own.nlevels != other.nlevels or own.equals(other):
        return
    # Row numbers share most labels with any large random part of a table, such as its training rows.
    is_numbered = _may_be_reset(own) or _may_be_reset(other)
    most_unshared = max(1, len(own) // 100) if is_numbered else (len(own) - 1) // 2
    if not (pd.api.types.is_numeric_dtype(own) and pd.api.types.is_numeric_dtype(other)):
        own, other = _as_text(own), _as_text(other)
    ours, theirs = own[own.isin(other)], other[other.isin(own)]
    unshared = len(own) - min(len(ours), len(theirs))
    if unshared <= most_unshared and ours.tolist() != theirs.tolist():
        difference = f"{unshared:,} of them differ" if unshared else "they differ in type"
        raise ValueError(
            f"{name} has about the index labels of {other_name} in another order, but {difference}, so it is "
            f"not clear which rows belong together. To pair them by position, pass {name}.to_numpy(). To "
            "pair them by label, give both the same labels, of one type."
        )


def _as_text(index: pd.Index[Any]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([index.get_level_values(at).astype(str) for at in range(index.nlevels)])


def _may_be_reset(index: pd.Index[Any]) -> bool:
    if index.name is not None or not pd.api.types.is_integer_dtype(index) or index.hasnans:
        return False
    return index[0] in (0, 1) and index.is_monotonic_increasing and index[-1] - index[0] == len(index) - 1


def _ambiguous(name: str, other: str, reason: str) -> ValueError:
    return ValueError(
        f"{name} has the index labels of {other} in another order, and {reason}, so it is not clear which "
        f"rows belong together. To pair them by position, pass {name}.to_numpy(). To pair them by label, "
        f"make the labels unique and pass {name}.loc[{other}.index]."
    )
