"""Matching a representation's rows to the table's. Rows out of step would pass any audit."""

import dataclasses
import warnings

import numpy as np
import pandas as pd

from .._features import TableWarning
from .._fit.parts import Part, Parts
from .._fit.survey import MOST_ROWS, Survey


def rows_of_table(z: Survey, table: Parts) -> Part:
    """The table's row for each row of the representation's sample. Only shared columns stay in its frame."""
    wanted = pd.Index(z.sample.ids)
    distinct, kept, rows = wanted.unique(), [], 0
    for part in table.read("joining"):
        rows += len(part)
        shared = part.frame[z.sample.frame.columns.intersection(part.frame.columns)]
        kept.append(dataclasses.replace(part, frame=shared)[distinct.get_indexer(pd.Index(part.ids)) >= 0])
        if sum(map(len, kept)) > 2 * MOST_ROWS:
            raise ValueError("The table has far more rows for these ids than the representation. Check --id.")
    found = Part.joined(kept)
    if table.id_column is None:
        if z.rows != rows:
            raise ValueError(
                f"The representation has {z.rows:,} rows and the table has {rows:,}. They must match row for "
                "row, or be joined with --id COL."
            )
        _check_in_step(z.sample.frame, found.frame, z.is_whole)
        return found
    matched = _by_id(wanted, found)
    if (lacking := rows - (len(found) if z.is_whole else z.rows)) > 0:
        message = f"The representation lacks {lacking:,} of the table's {rows:,} rows."
        warnings.warn(f"{message} Those are not audited.", TableWarning, stacklevel=2)
    return matched


def _by_id(wanted: "pd.Index[str]", found: Part) -> Part:
    held = pd.Index(found.ids)
    if wanted.equals(held):
        return found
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
    return found[held.get_indexer(wanted)]


def _check_in_step(z: pd.DataFrame, table: pd.DataFrame, is_whole: bool) -> None:
    for name in table.columns:
        ours, theirs = z[name].astype(str).tolist(), table[name].astype(str).tolist()
        if ours == theirs:
            continue
        # Two samples of a shuffled column share only some of their values.
        moved = np.isin(ours, theirs) & (np.array(ours) != np.array(theirs))
        if sorted(ours) == sorted(theirs) or (not is_whole and moved.mean() > 0.001):
            raise ValueError(
                f"Both files have the column {name!r}, with the same values in another order, so their rows "
                "do not match. Join them with --id COL."
            )
