"""How `transform` and `predict` read a later table."""

import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from .._problem.as_at_fit import as_at_fit
from .._problem.faults import TableError
from .._problem.later import validate_later
from .._problem.request import Request
from .._problem.validation import all_faults
from .._release.fitted import Fitted
from .._table.chunks import Chunks
from .._table.options import ReadOptions
from .._table.read import Table
from .._table.sample import TableSample


def as_the_fit_read(
    path: Path, reading: ReadOptions, recorded: dict[str, Any], label: str | None
) -> ReadOptions:
    if reading.decimal is None and recorded.get("decimal") == ",":
        raise ValueError(
            "The fit's table had decimal commas, so 1.234 in this one could be a thousand and more. Say "
            "which mark is its decimal one: --decimal ',' or --decimal '.'."
        )
    return as_at_fit(Table(path, reading), recorded, label)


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
