"""Reading a later table as the fit read its own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from .._table.dropping import FEW_VALUES, DroppedRows, values_in
from .._table.frame import as_frame, find_columns
from .._table.options import LaterOptions, ReadOptions
from .._table.read import Table
from .._table.roles import label_column, sensitive_columns
from .._table.sample import TableSample
from .._table.spelling import MISSING_AMONG_NUMBERS, MISSING_ANYWHERE, fold, key_of
from .._table.values import mark_missing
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
    options = _later(table.options, notes, label, lambda: Request(table).read_header().columns)
    encoding = notes.get("encoding") or "utf-8"
    return replace(options, may_be_western=encoding.startswith("utf") or encoding in _WESTERN)


@dataclass(frozen=True)
class InMemory:
    """Applies the fit's `reading_notes` to a table that is no file. `label` names the fit's label."""

    notes: Mapping[str, Any]
    label: str | None
    id_column: str | None

    def marked(self, X: Any) -> Any:
        """With the fit's markers as missing values."""
        if not (markers := self.notes["missing"]):
            return X
        frame = as_frame(X)
        for name in [name for name in frame.columns if fold(name) != fold(self.id_column or "")]:
            frame[name] = mark_missing(frame[name], markers, None)
        return frame

    def kept(self, X: Any, y: Any, given: Any, sensitive: Sequence[str] | None) -> tuple[Any, Any, Any]:
        """X, y and the `given` sensitive features, without the rows that the fit's `drop_rows` name."""
        if not self.notes["drop_rows"]:
            return X, y, given
        known = frame = as_frame(X).reset_index(drop=True)
        if given is not None:
            given = sensitive_columns(frame, sensitive, given).reset_index(drop=True)
            known = known.assign(**{str(name): column for name, column in given.items()})
        if y is not None:
            y = label_column(frame, y)
            known = known.assign(**{self.label: y} if self.label else {})
        dropped = self._dropped(known)
        is_kept = dropped.kept(known)
        dropped.check("the table")
        dropped.warn_of_unused("the table")
        return frame[is_kept], None if y is None else y[is_kept], None if given is None else given[is_kept]

    def of_dask(self, frame: Any, drops_rows: bool) -> Any:
        if not (self.notes["missing"] or (drops_rows and self.notes["drop_rows"])):
            return frame
        return frame.map_partitions(self._of_partition, drops_rows, meta=frame._meta, enforce_metadata=False)

    def _of_partition(self, rows: pd.DataFrame, drops_rows: bool) -> pd.DataFrame:
        rows = self.marked(rows) if len(rows) else rows
        if drops_rows:
            rows = rows[(dropped := self._dropped(rows)).kept(rows)]
            dropped.check("a partition")
        return rows

    def _dropped(self, frame: pd.DataFrame) -> DroppedRows:
        options = _later(ReadOptions(), self.notes, self.label, lambda: map(str, frame.columns))
        return DroppedRows(options, [self.id_column] if self.id_column else [])


def _later(
    own: ReadOptions, notes: Mapping[str, Any], label: str | None, columns: Callable[[], Iterable[str]]
) -> LaterOptions:
    # Rows that the fit left out, perhaps for want of consent, must not get out this way.
    dropped = [(name, value) for name, value in notes.get("drop_rows", ())]
    unlabelled = [pair for pair in dropped if label and fold(pair[0]) == fold(label) and _is_missing(pair[1])]
    # A table with no label column is of new people, and not of those whose label was missing.
    if label and unlabelled and fold(label) not in map(fold, columns()):
        dropped = [pair for pair in dropped if pair not in unlabelled]
    stated = [(name, value) for name, value in own.drop_rows]
    # With a further value for a column, the user has said how this table codes it.
    recoded = {fold(name) for name, value in stated if (name, value) not in dropped}
    return replace(
        LaterOptions.of(own),
        # A marker that was missing at the fit and is a number now would give its row a second z.
        missing=[*notes.get("missing", ()), *own.missing],
        drop_rows=list(dict.fromkeys([*dropped, *stated])),
        kept_at_fit={
            name: it for name, it in notes.get("kept_values", {}).items() if fold(name) not in recoded
        },
    )


def _is_missing(value: str) -> bool:
    return key_of(value) in MISSING_ANYWHERE | MISSING_AMONG_NUMBERS
