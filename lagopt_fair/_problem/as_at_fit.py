"""Reading a later file as the fit read its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._table.dropping import FEW_VALUES, values_in
from .._table.frame import find_columns
from .._table.options import LaterOptions, ReadOptions
from .._table.read import Table
from .._table.sample import TableSample
from .._table.spelling import MISSING_AMONG_NUMBERS, MISSING_ANYWHERE, fold, key_of
from .request import Request

_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")


def reading_notes(sample: TableSample) -> dict[str, Any]:
    """What a later file must be read with, and what shows that it is coded in another way."""
    reading = sample.table.X.options if isinstance(sample.table.X, Table) else ReadOptions()
    frame, labels = sample.kept.frame, sample.kept.labels
    if reading.drop_rows and labels is not None:
        frame = frame.assign(**{str(labels.name): labels})
    kept = {name: values_in(frame[find_columns(frame, [name])[0]]) for name, _ in reading.drop_rows}
    return {
        "missing": list(reading.missing),
        "drop_rows": list(reading.drop_rows),
        "kept_values": {name: values for name, values in kept.items() if len(values) <= FEW_VALUES},
        "decimal": reading.decimal,
        "encoding": reading.codec,
    }


def as_at_fit(table: Table, notes: Mapping[str, Any], label: str | None) -> LaterOptions:
    """The table's options, with those of the fit's `reading_notes`."""
    # Rows that the fit left out, perhaps for want of consent, must not get out this way.
    dropped = [(name, value) for name, value in notes.get("drop_rows", ())]
    unlabelled = [pair for pair in dropped if label and fold(pair[0]) == fold(label) and _is_missing(pair[1])]
    # A table with no label column is of new people, and not of those whose label was missing.
    if label and unlabelled and fold(label) not in map(fold, Request(table).read_header().columns):
        dropped = [pair for pair in dropped if pair not in unlabelled]
    stated = [(name, value) for name, value in table.options.drop_rows]
    # With a further value for a column, the user has said how this table codes it.
    recoded = {fold(name) for name, value in stated if (name, value) not in dropped}
    encoding = notes.get("encoding") or "utf-8"
    return replace(
        LaterOptions.of(table.options),
        # A marker that was missing at the fit and is a number now would give its row a second z.
        missing=[*notes.get("missing", ()), *table.options.missing],
        drop_rows=list(dict.fromkeys([*dropped, *stated])),
        kept_at_fit={
            name: it for name, it in notes.get("kept_values", {}).items() if fold(name) not in recoded
        },
        may_be_western=encoding.startswith("utf") or encoding in _WESTERN,
    )


def _is_missing(value: str) -> bool:
    return key_of(value) in MISSING_ANYWHERE | MISSING_AMONG_NUMBERS
