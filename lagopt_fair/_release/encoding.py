"""A fitted encoder applied to a table, a chunk at a time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._features.columns import LeftOut
from .._features.drift import Drift
from .._features.task import Rows, Task, coded_chunk, content_of
from .._problem.as_at_fit import InMemory, as_at_fit
from .._table.alignment import aligned
from .._table.chunks import Chunk, Chunks, error_context
from .._table.decimals import LIST_OF_TWO, DecimalHints
from .._table.frame import as_frame
from .._table.options import LaterOptions
from .._table.read import Table
from .._table.roles import has_names
from .._table.sample import TableSample
from .._table.spelling import fold
from .fitted import Fitted
from .row_ids import Contexts


def chunks_for(
    fitted: Fitted,
    X: Any,
    y: Any,
    sensitive_features: Any,
    *,
    with_groups: bool,
    progress: bool | None,
    owner: str = "FairEncoder",
    drops_rows: bool = False,
) -> Chunks | TableSample:
    """A later table, with its columns in the roles that they had in the fit.

    `drops_rows` applies the fit's `drop_rows`. An array of results must have every row instead.
    """
    if isinstance(X, TableSample):
        return X
    sensitive = fitted.task.groups.columns if with_groups else None
    y, sensitive_features = aligned(
        "X",
        X,
        y=None if fitted.task.label is None else y,
        sensitive_features=sensitive_features if sensitive else None,
    )
    if not has_names(X):
        X = as_frame(X)
        if X.shape[1] != len(fitted.input_columns):
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {len(fitted.input_columns)} "
                "features as input. Columns with no names must be those of the fit, in its order."
            )
        if not fitted.has_names:
            X = X.set_axis(fitted.input_columns, axis=1)
    if sensitive and sensitive_features is None and not set(sensitive) <= set(fitted.input_columns):
        raise ValueError(f"This {owner} was fitted with sensitive_features=, so pass it here too.")
    if isinstance(X, Table):
        X = replace(X, options=_later_options(fitted, X, drops_rows))
    elif fitted.reading:
        like_fit = InMemory(fitted.reading, fitted.label_column, fitted.id_column)
        X = like_fit.marked(X)
        if drops_rows:
            X, y, sensitive_features = like_fit.kept(X, y, sensitive_features, sensitive)
    return Chunks(X, y, sensitive_features, sensitive, fitted.id_column, progress, decimal_hints(fitted, X))


def _later_options(fitted: Fitted, table: Table, drops_rows: bool) -> LaterOptions:
    options = table.options
    if not isinstance(options, LaterOptions):
        notes = (fitted.reading or {}) | ({} if drops_rows else {"drop_rows": ()})
        options = as_at_fit(table, notes, fitted.label_column)
    return options if _is_western(fitted.task) else replace(options, may_be_western=False)


def _is_western(task: Task) -> bool:
    """Whether cp1252 has every letter of the fit's categories and groups."""
    columns = (*task.schema.columns, *task.groups.attributes)
    text = "".join(key for each in columns for key in getattr(each, "keys", ()))
    # Keys are case-folded, which turns cp1252's micro sign into a Greek letter.
    return all(each.encode("cp1252", "ignore") for each in set(text) - {"μ"} if each.isalpha())


def decimal_hints(fitted: Fitted, X: Any) -> DecimalHints:
    """The codes are the columns that the fit did not use, or in whose categories it met a comma.

    In a table in memory no mark is rewritten, so there all categories are.
    """
    task = fitted.task
    keys = {it.name: getattr(it, "keys", ()) for it in (*task.schema.columns, *task.groups.attributes)}
    if task.label is not None and fitted.label_column is not None:
        keys[fitted.label_column] = task.label.classes
    dropped = [it.name for it in task.schema.columns if isinstance(it, LeftOut)]
    is_file, used = isinstance(X, Table), {fold(name) for name in keys}
    unknown = [name for name in getattr(X, "columns", ()) if fold(str(name)) not in used]
    categories = [name for name in keys if any("," in key or not is_file for key in keys[name])]
    with_lists = [name for name in keys if any(re.fullmatch(LIST_OF_TWO, key) for key in keys[name])]
    return DecimalHints([*dropped, *unknown, *categories], task.schema.decimal_commas, with_lists)


def coded_chunks(task: Task, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Rows]]:
    for chunk in chunks:
        with error_context(chunk.where):
            rows = coded_chunk(task, chunk)
        yield chunk, rows


def released(
    fitted: Fitted, table: Chunks | TableSample, part_of: Drift | None = None, row_id: str | None = None
) -> Iterator[tuple[Chunk, Rows, pd.DataFrame]]:
    """Each chunk with its coded rows and its z.

    A part of a table may be unlike the whole. So it is only counted, in `part_of`, and warns of no drift.
    After a fit with no id, the noise follows the column `row_id`, or else the row's place.
    """
    form, drift, contexts = fitted.form, part_of or Drift(fitted.task.schema), None
    for chunk, rows in _inputs(fitted, table.read("encoding")):
        ids = chunk.ids
        if fitted.has_noise_but_no_id and row_id is not None:
            with error_context(chunk.where):
                ids = chunk.ids_in(row_id)
        elif fitted.has_noise_but_no_id:
            content = content_of(rows, form.needs_sensitive)
            contexts = contexts or Contexts(chain([content], _after_first(fitted, table, chunk)))
            ids = contexts.ids(content)
        drift.add(rows)
        yield chunk, rows, form.apply(replace(chunk, ids=ids), rows)
    if part_of is None:
        drift.warn()


def z_of(fitted: Fitted, table: Chunks | TableSample) -> NDArray[np.float32] | pd.DataFrame:
    z = pd.concat([z for _, _, z in released(fitted, table)], ignore_index=True)
    given = fitted.form.as_released(z, as_text=False)
    return given if fitted.form.has_own_columns else np.array(given, order="C")


def _inputs(fitted: Fitted, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Rows]]:
    """Only what z is made from is coded, so that an odd label or an unused group stops nothing."""
    for chunk in chunks:
        sensitive = chunk.sensitive if fitted.form.needs_sensitive else None
        with error_context(chunk.where):
            rows = fitted.task.coded(chunk.frame, sensitive)
        yield chunk, rows


def _after_first(fitted: Fitted, table: Chunks | TableSample, first: Chunk) -> Iterator[NDArray[np.int16]]:
    """The content of the later chunks. The head of a sorted table can be too long to hold in memory."""
    if first.where:
        for _, rows in _inputs(fitted, islice(table.read("reading"), 1, None)):
            yield content_of(rows, fitted.form.needs_sensitive)
