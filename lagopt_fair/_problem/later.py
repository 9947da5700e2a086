"""The faults of a later table, to which a fitted encoder is applied."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .._features.columns import LeftOut
from .._features.groups import Groups
from .._features.schema import Schema
from .._table.cells import Cells
from .._table.frame import find_columns
from .._table.spelling import positions
from .faults import Fault
from .remedies import dropping, rereading
from .request import Request
from .role_faults import id_fault
from .validation import Validation, in_context, known_rows, reading_fault, sample_of

_NO_RESULT = "leaves those rows out, so they get no result"


def validate_later(schema: Schema, groups: Groups, request: Request, header: pd.DataFrame) -> Validation:
    """`request.sensitive` is empty if the encoder does not see the groups."""
    used = [column for column in schema.columns if not isinstance(column, LeftOut)]
    faults = []
    own: dict[str, str | None] = {}
    for name in [*request.sensitive, *filter(None, [request.id_column]), *(each.name for each in used)]:
        try:
            (own[name],) = find_columns(header, [name])
        except ValueError as error:
            own[name] = None
            faults.append(Fault(error, otherwise=request.needs_an_edit))
    request = request.renamed(own)
    try:
        sample, of_ids = sample_of(request)
    except ValueError as error:
        return Validation(request, [*faults, reading_fault(request, error)])
    frame, found = known_rows(sample).frame, list[Fault]()
    if len(request.sensitive) == len(groups.columns):
        found += _group_faults(request, groups, frame)
    if of_ids is not None:
        faults.append(id_fault(request, of_ids, frame, _NO_RESULT))
    for column in used:
        if (in_table := own[column.name]) is not None:
            try:
                Schema((column,)).encode(frame)
            except ValueError as error:
                found.append(Fault(error, rereading(request, error, frame, in_table), request.needs_an_edit))
    return Validation(request, [*faults, *in_context(sample, found)], sample)


def _group_faults(request: Request, groups: Groups, frame: pd.DataFrame) -> Iterator[Fault]:
    try:
        groups.encode(frame)
    except ValueError as error:
        # The first column that has values which the fit did not is the one that the error names.
        for index, name in enumerate(request.sensitive):
            attribute, cells = groups.attributes[index], Cells.read(frame[name], name)
            covers_missing = any(levels[index] == attribute.missing_level for levels in groups.levels)
            is_new = (
                positions(cells.keys, attribute.keys) < 0 if attribute.keys else np.zeros(len(cells), bool)
            )
            if (rows := cells.per_row(is_new, not covers_missing)).any():
                yield Fault(error, dropping(request, frame[name], rows, _NO_RESULT), request.needs_an_edit)
                return
        yield Fault(error, otherwise=request.needs_an_edit)
