"""A fitted encoder applied to a Dask DataFrame. The workers encode, and decide nothing about a file."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._features.drift import Drift
from .._options import Option, OptionError
from .._problem.as_at_fit import InMemory
from .._progress import bar
from .._table.chunks import Chunks
from .._table.dask_frames import Partitions
from .._table.frame import find_columns
from .._table.source import Source, source_of
from .._table.spool import Spool
from .._table.write import as_arrow
from .encoding import decimal_hints, released
from .fitted import Fitted
from .ledger.series import Series
from .staging import Keys, staged_frames


def partitions_for(
    fitted: Fitted,
    X: Any,
    y: Any,
    sensitive_features: Any,
    progress: bool | None,
    *,
    with_ids: bool,
    drops_rows: bool,
) -> Partitions:
    """The frame with its columns in the roles that they had in the fit. Nothing is computed."""
    if with_ids and fitted.id_column is None:
        raise OptionError(
            "This encoder has no id, so it knows a row only by its place in the whole table, which a Dask "
            "partition does not know. Fit with ",
            Option("id_column"),
            ", or pass the rows in memory or as a Table.",
        )
    groups = list(fitted.task.groups.columns)
    if sensitive_features is not None or not isinstance(y, str | None):
        raise ValueError(
            "Rows of a Dask DataFrame cannot be paired with others by position, so use its own columns. "
            f"Give it the sensitive columns {groups} in place of sensitive_features, and let y name a column."
        )
    id_column = fitted.id_column if with_ids else None
    sensitive = groups if fitted.form.needs_sensitive else None
    label = None if fitted.task.label is None else y
    find_columns(pd.DataFrame(columns=X.columns), [*filter(None, [id_column, label]), *(sensitive or ())])
    if fitted.reading:
        X = InMemory(fitted.reading, fitted.label_column, fitted.id_column).of_dask(X, drops_rows)
    return Partitions(X, label, sensitive, id_column, progress, decimal_hints(fitted, X))


def lazy_z(fitted: Fitted, table: Partitions, finish: Callable[[pd.DataFrame], Any]) -> Any:
    """A Dask collection of what `finish` makes of each partition's z."""
    return table.mapped(partial(_finished, fitted, finish), finish(fitted.form.no_z))


def lazy_transform(fitted: Fitted, table: Partitions) -> Any:
    return lazy_z(fitted, table, partial(_as_released, fitted, table.frame.dtypes))


def _as_released(fitted: Fitted, dtypes: "pd.Series[Any]", z: pd.DataFrame) -> pd.DataFrame:
    """A column that Dask holds as text stays text, as Dask cannot write Python objects to Parquet."""
    given = fitted.form.as_released(z, as_text=False)
    objects = [name for name in given.columns if given[name].dtype == object]
    return given.astype(
        {name: dtypes[name] for name in objects if isinstance(dtypes.get(name), pd.StringDtype)}
    )


def _finished(fitted: Fitted, finish: Callable[[pd.DataFrame], Any], table: Chunks) -> Any:
    chunks = released(fitted, table, part_of=Drift(fitted.task.schema))
    return finish(pd.concat([z for _, _, z in chunks], ignore_index=True))


class _Staged(NamedTuple):
    """One partition. Its positions start at 0."""

    frames: list[pd.DataFrame]
    drift: Drift
    sha256: str


def stage_partitions(
    fitted: Fitted, table: Partitions, keys: Keys, series: Series, folder: Path
) -> tuple[Spool, Source]:
    """What `stage` would give of the same rows in memory."""
    drift, digest = Drift(fitted.task.schema), hashlib.sha256()

    def frames() -> Iterator[pd.DataFrame]:
        start = 0
        with bar(None, "encoding", "row", table.progress) as counted:
            for each in table.results(partial(_staged, fitted, keys, series), folder.parent):
                yield from (rows.assign(position=rows["position"] + np.uint64(start)) for rows in each.frames)
                drift.merge(each.drift)
                digest.update(each.sha256.encode())
                counted.update(size := sum(map(len, each.frames)))
                start += size
        if not start:
            raise ValueError("The table has no rows. Pass at least one.")

    staged = Spool.of(map(as_arrow, frames()), folder)
    drift.warn()
    return staged, Source("a Dask DataFrame", digest.hexdigest())


def _staged(fitted: Fitted, keys: Keys, series: Series, table: Chunks) -> _Staged:
    drift = Drift(fitted.task.schema)
    return _Staged(list(staged_frames(fitted, table, keys, series, drift)), drift, source_of(table).sha256)
