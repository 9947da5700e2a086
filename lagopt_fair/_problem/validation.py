"""Finding all of a table's faults, by a check that goes on past each, and by trying their remedies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from .._features.columns import Column
from .._features.groups import MIN_GROUP_ROWS
from .._features.rare import rare_rows
from .._features.schema import learn_columns
from .._options import OptionError, prefixed
from .._table.alignment import aligned
from .._table.chunks import Chunk, Chunks
from .._table.roles import feature_columns
from .._table.sample import TableSample
from .faults import NEEDS_A_CHOICE, Fault, Remedy, options_in
from .names import with_own_names
from .remedies import decimal_mark, leaving_out, rereading
from .request import Request
from .role_faults import group_faults, id_fault, label_faults


@dataclass(frozen=True)
class Validation:
    """What one pass over a table showed.

    Attributes:
        request: In the table's own names, and without those that it lacks.
        sample: None if the table could not be read.
        columns: Each feature column's coding, or why it has none.
    """

    request: Request
    faults: Sequence[Fault]
    sample: TableSample | None = None
    columns: dict[str, Column | ValueError] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, header: pd.DataFrame) -> Validation:
        request, faults = with_own_names(request, header)
        try:
            sample, of_ids = sample_of(request)
        except ValueError as error:
            return cls(request, [*faults, reading_fault(request, error)])
        known, frame = known_rows(sample), sample.kept.frame
        found: list[Fault] = []
        # With too few rows for any two groups, the fit's own message says more.
        if known.sensitive is not None and sample.n_rows >= 2 * MIN_GROUP_ROWS:
            found += group_faults(request, known.sensitive, known.frame)
        if known.labels is not None and request.label_use != "unused":
            found += label_faults(request, known.labels)
        if of_ids is not None:
            faults.append(id_fault(request, of_ids, known.frame))
        sensitive = frame[[]] if known.sensitive is None else known.sensitive
        features = feature_columns(frame, sensitive, request.id_column, sample.kept.labels)
        columns = {}
        try:
            columns = learn_columns(features, request.types, embeddings=request.embeddings)
        except ValueError as error:
            faults.append(Fault(error))
        with_label = frame if sample.kept.labels is None else frame.assign(**{"": sample.kept.labels.array})
        for name, column in columns.items():
            if isinstance(column, ValueError):
                found.append(
                    Fault(column, rereading(request, column, with_label, name) or leaving_out([name]))
                )
        return cls(request, [*faults, *in_context(sample, found)], sample, columns)


def all_faults(
    request: Request,
    validate: Callable[[Request, pd.DataFrame], Validation],
    verify: Callable[[Request, TableSample], object],
) -> tuple[list[Fault], Validation]:
    """The faults, with those that show only once others are mended, and the last validation.

    `verify` is the caller's own check, which stops at the first error. It has the last word on whether the
    remedies suffice.
    """
    mended: list[Fault] = []
    header = None
    while True:
        try:
            header = request.read_header() if header is None else header
        except ValueError as error:
            found = Validation(request, [reading_fault(request, error)])
        else:
            found = validate(request, header)
        faults = list(found.faults)
        try:
            if not faults and found.sample is not None:
                verify(request, found.sample)
        except ValueError as error:
            faults = [_found_by_verify(error, found)]
        tried = [fault.remedy for fault in mended]
        new = [fault for fault in faults if fault.remedy is not None and fault.remedy not in tried]
        if not new:
            return [*mended, *(replace(fault, remedy=None) for fault in faults)], found
        mended += new
        for remedy in dict.fromkeys(fault.remedy for fault in new if fault.remedy):
            request = request.amended(remedy)


def sample_of(request: Request) -> tuple[TableSample, ValueError | None]:
    """As for a fit, but no bad id or group stops it. With bad ids it is drawn by rows, beside their error."""
    X = replace(request.X, text_columns=request.text_columns) if request.is_file else request.X
    y, given = aligned("X", X, y=request.y, sensitive_features=request.sensitive_features)
    sensitive = request.sensitive if request.sensitive or given is not None else None
    table = Chunks(X, y, given, sensitive, None, request.progress, request.decimal_hints)
    rare = partial(_rare, request)
    try:
        return TableSample.of(replace(table, id_column=request.id_column), rare), None
    except ValueError as error:
        if request.id_column is None:
            raise
        return TableSample.of(table, rare), error  # If the ids were not the cause, this fails too.


def known_rows(sample: TableSample) -> Chunk:
    return Chunk.joined([sample.kept, sample.rare]) if len(sample.rare) else sample.kept


def in_context(sample: TableSample, faults: Sequence[Fault]) -> list[Fault]:
    where = f"In a sample of the table's {sample.n_rows:,} rows: "
    return [each if sample.is_whole else replace(each, error=prefixed(where, each.error)) for each in faults]


def reading_fault(request: Request, error: ValueError) -> Fault:
    # A decimal mark would merge the cells that a type keeps apart, so only the owner can choose.
    may_be_codes = any(option.name == "types" for option in options_in(error))
    for option in () if may_be_codes else options_in(error):
        if option.name == "decimal" and request.is_file and request.X.options.decimal is None:
            return Fault(error, decimal_mark(","))
        if option.name == "encoding" and option.value and request.X.options.encoding is None:
            return Fault(error, Remedy((option,), f"assumes that the file is in {option.value}"))
    return Fault(error, otherwise=NEEDS_A_CHOICE if isinstance(error, OptionError) else request.needs_an_edit)


def _rare(request: Request, chunk: Chunk) -> Chunk:
    chosen = np.zeros(len(chunk), dtype=bool)
    if request.id_column is not None:
        chosen[np.flatnonzero(chunk.frame[request.id_column].isna())[:1]] = True
    if chunk.sensitive is not None:
        with suppress(ValueError):  # The sample shows that fault, or else `verify` does.
            chosen |= np.isin(chunk.positions, rare_rows(chunk, request.cuts, request.continuous).positions)
    return chunk[chosen]


def _found_by_verify(error: ValueError, validation: Validation) -> Fault:
    """A column can fail in rows outside the sample, or be typed otherwise from the training rows alone."""
    named = dict.fromkeys(option.column for option in options_in(error))
    return Fault(error, leaving_out([name for name in validation.columns if name in named]))
