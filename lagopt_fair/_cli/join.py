"""Matching a representation's rows to the table's. Rows out of step would pass any audit."""

import warnings

import pandas as pd

from .._features import TableWarning, find_columns, normalise_ids


def rows_of_table(z: pd.DataFrame, table: pd.DataFrame, id_column: str | None) -> pd.DataFrame:
    """The table's row for each row of z."""
    if id_column is None:
        _check_in_step(z, table)
        return table
    wanted, held = _ids(z, id_column, "representation"), _ids(table, id_column, "table")
    if wanted.equals(held):
        return table
    if len(unknown := wanted.difference(held)):
        raise ValueError(
            f"The table lacks {len(unknown):,} of the representation's ids, such as {unknown[0]!r}. "
            "Give the table that it was made from, with the ids written alike."
        )
    if held.has_duplicates:
        raise ValueError(
            f"The id {held[held.duplicated()][0]!r} is in several rows of the table, and the two files do "
            "not list the same ids in the same order, so their rows cannot be matched. Put them in one order."
        )
    if len(unused := held.difference(wanted)):
        message = f"The representation lacks {len(unused):,} of the table's ids, such as {unused[0]!r}."
        warnings.warn(f"{message} Those rows are not audited.", TableWarning, stacklevel=2)
    return table.iloc[held.get_indexer(wanted)].reset_index(drop=True)


def _ids(frame: pd.DataFrame, name: str, what: str) -> "pd.Index[str]":
    try:
        ids: pd.Index[str] = pd.Index(normalise_ids(frame[find_columns(frame, [name])[0]]))
    except ValueError as error:
        raise ValueError(f"The {what} cannot be joined by --id. {error}") from error
    return ids


def _check_in_step(z: pd.DataFrame, table: pd.DataFrame) -> None:
    if len(z) != len(table):
        raise ValueError(
            f"The representation has {len(z):,} rows and the table has {len(table):,}. They must match row "
            "for row, or be joined with --id COL."
        )
    for name in z.columns.intersection(table.columns):
        ours, theirs = z[name].astype(str).tolist(), table[name].astype(str).tolist()
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise ValueError(
                f"Both files have the column {name!r}, with the same values in another order, so their rows "
                "do not match. Join them with --id COL."
            )
