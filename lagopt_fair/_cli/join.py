"""Matching a representation's rows to the table's. Rows out of step would pass any audit."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .._features.groups import MOST_FIRST_ROWS, Groups, first_rows_of_groups
from .._table.chunks import Chunk, Chunks, error_context
from .._table.frame import TableWarning
from .._table.read import Table
from .._table.sample import MOST_ROWS, TableSample

_ROWS_OF_EACH_GROUP = 100


def with_rare_groups(
    z: TableSample, table: Chunks, cuts: Mapping[str, Sequence[float]], continuous: str | None
) -> Chunk:
    """The representation's sample, and the first rows of every group, so that none escapes the audit."""
    if z.is_whole:
        return z.kept
    firsts: list[Chunk] = []
    for chunk in table.read("finding the groups"):
        both = Chunk.joined([*firsts, dataclasses.replace(chunk, frame=chunk.frame[[]])])
        assert both.sensitive is not None
        with error_context(chunk.where):
            firsts = [both[first_rows_of_groups(both.sensitive, cuts, continuous, _ROWS_OF_EACH_GROUP)]]
            if len(firsts[0]) > _ROWS_OF_EACH_GROUP * MOST_FIRST_ROWS:
                Groups.learn(both.sensitive, cuts, True, continuous)  # Too many groups: say so at once.
    wanted = pd.Index(firsts[0].ids).difference(pd.Index(z.kept.ids))
    more = [chunk[wanted.get_indexer(pd.Index(chunk.ids)) >= 0] for chunk in z.read("reading")]
    rows = Chunk.joined([z.kept, *(chunk for chunk in more if len(chunk))])
    return rows[rows.positions.argsort()]


def matched(z: TableSample, ours: Chunk, table: Chunks) -> tuple[Chunk, Chunk]:
    """Some rows of the representation, and the table's row for each. Its frame keeps shared columns only."""
    wanted = pd.Index(ours.ids)
    distinct, kept, rows = wanted.unique(), [], 0
    for chunk in table.read("joining"):
        rows += len(chunk)
        shared = chunk.frame[ours.frame.columns.intersection(chunk.frame.columns)]
        kept.append(dataclasses.replace(chunk, frame=shared)[distinct.get_indexer(pd.Index(chunk.ids)) >= 0])
        if sum(map(len, kept)) > 2 * MOST_ROWS:
            raise ValueError("The table has far more rows for these ids than the representation. Check --id.")
    found = Chunk.joined(kept)
    if table.id_column is None:
        if z.n_rows != rows:
            raise ValueError(
                f"The representation has {z.n_rows:,} rows and the table has {rows:,}. They must match row "
                "for row, or be joined with --id COL."
            )
        _check_in_step(ours.frame, found.frame, z.is_whole)
        return ours, found
    if isinstance(table.X, Table) and table.X.options.drop_rows and len(found):
        is_held = wanted.isin(found.ids)
        if not is_held.all():
            message = f"After --drop-rows, {(~is_held).sum():,} rows of z have no row in the table."
            warnings.warn(f"{message} They are not audited.", TableWarning, stacklevel=2)
        ours, wanted = ours[is_held], wanted[is_held]
    theirs = _by_id(wanted, found)
    if (lacking := rows - (len(found) if z.is_whole else z.n_rows)) > 0:
        message = f"The representation lacks {lacking:,} of the table's {rows:,} rows."
        warnings.warn(f"{message} Those are not audited.", TableWarning, stacklevel=2)
    return ours, theirs


def _by_id(wanted: "pd.Index[str]", found: Chunk) -> Chunk:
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
            "not list the same ids in the same order, so their rows cannot be matched. "
            "Put them in one order, or join them by a key of each row with --row-id COL."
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
