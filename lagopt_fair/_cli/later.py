"""How `transform` and `predict` read a later table."""

import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from .._problem.faults import TableError
from .._problem.later import validate_later
from .._problem.request import Request
from .._problem.validation import all_faults
from .._release.fitted import Fitted
from .._table.chunks import Chunks
from .._table.options import LaterOptions, ReadOptions
from .._table.read import Table
from .._table.sample import TableSample
from .._table.spelling import MISSING_AMONG_NUMBERS, MISSING_ANYWHERE, fold, key_of


def as_the_fit_read(
    path: Path, reading: ReadOptions, recorded: dict[str, Any], label: str | None
) -> ReadOptions:
    if reading.decimal is None and recorded.get("decimal") == ",":
        raise ValueError(
            "The fit's table had decimal commas, so 1.234 in this one could be a thousand and more. Say "
            "which mark is its decimal one: --decimal ',' or --decimal '.'."
        )
    # A marker that was missing at the fit and is a number now would give its row a second z.
    missing = [*recorded.get("missing", ()), *reading.missing]
    # Rows that the fit left out, perhaps for want of consent, must not get out this way.
    dropped = [(name, value) for name, value in recorded.get("drop_rows", ())]
    unlabelled = [pair for pair in dropped if label and fold(pair[0]) == fold(label) and _is_missing(pair[1])]
    # A table with no label column is of new people, and not of those whose label was missing.
    if (
        label
        and unlabelled
        and fold(label) not in map(fold, Request(Table(path, reading)).read_header().columns)
    ):
        dropped = [pair for pair in dropped if pair not in unlabelled]
    # With a further value for a column, the user has said how this table codes it.
    recoded = {fold(name) for name, value in reading.drop_rows if (name, value) not in dropped}
    encoding = recorded.get("encoding") or "utf-8"
    return dataclasses.replace(
        LaterOptions.of(reading),
        missing=missing,
        drop_rows=list(dict.fromkeys([*dropped, *reading.drop_rows])),
        kept_at_fit={
            name: values
            for name, values in recorded.get("kept_values", {}).items()
            if fold(name) not in recoded
        },
        may_be_western=encoding.startswith(("utf", "cp1252", "iso8859-15")) or encoding == "iso8859-1",
    )


@contextmanager
def later_faults_at_once(fitted: Fitted, chunks: Chunks | TableSample) -> Iterator[None]:
    """Replace an error by one with all of the table's faults."""
    try:
        yield
    except ValueError:
        schema, groups = fitted.task.schema, fitted.task.groups
        cuts = {each.name: each.cuts for each in groups.attributes if each.cuts}
        chunks = chunks.table if isinstance(chunks, TableSample) else chunks
        request = Request(chunks.X, id_column=fitted.id_column, hints=chunks.hints)
        if fitted.form.needs_sensitive:
            request = dataclasses.replace(
                request, sensitive=groups.columns, cuts=cuts, continuous=groups.continuous
            )
        with warnings.catch_warnings(action="ignore"):
            faults, _ = all_faults(request, partial(validate_later, schema, groups), lambda *_: None)
        if not faults:
            raise
        raise TableError.of(faults) from None


def _is_missing(value: str) -> bool:
    return key_of(value) in MISSING_ANYWHERE | MISSING_AMONG_NUMBERS
