"""The file that is handed out: staged, judged, entered in the ledger, and only then put in place."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow

from lagopt.files import replacing

from .._options import Option, OptionError
from .._table.chunks import Chunks
from .._table.dask_frames import Partitions
from .._table.parquet import is_parquet
from .._table.sample import TableSample
from .._table.source import sha256_of
from .._table.write import separator_for, write_table
from .._verdict import LimitWarning
from .draft import Draft
from .fitted import Fitted
from .judging.coverage import coverage
from .judging.judge import judge
from .ledger.first_entry import start_from_release
from .ledger.place import Ledger
from .ledger.repeats import refuse_repeated_rows
from .ledger.series import PSEUDONYMS, RECORD_PAGE, Series, write_record
from .partitions import stage_partitions
from .record import FileRecord
from .refusal import FileRefusedError
from .report.sheets import record_page
from .staging import Keys, stage

SHUFFLED = "The order of the table could reveal the groups, so the rows were shuffled. Join them by their id."


@dataclass(frozen=True)
class Handover:
    """How a file is handed out. The fields are the arguments of `FairEncoder.write_release`."""

    row_id: str | None = None
    pseudonyms: bool = False
    recipient: str | None = None
    keep_earlier: bool = False
    on_unmet: str = "raise"


class Written(NamedTuple):
    """A file's record, and its folder in the ledger."""

    record: FileRecord
    entry: Path


class _Overtaken(Exception):
    """Another command entered a file while this one was judged without it."""


def write_release(
    fitted: Fitted, table: Chunks | TableSample | Partitions, path: Path, ledger: Ledger, how: Handover
) -> Written:
    separator_for(path)
    while True:
        # The place of the output is tried first, so that a bad one need not wait for the judging.
        with suppress(_Overtaken), replacing(path) as partial, _scratch(ledger) as scratch:
            series = Series(ledger.folder, fitted.key, how.recipient)
            ledger.require(series)
            stored = ledger.encoder_file if how.recipient is None else None
            if stored and start_from_release(fitted, stored, series, scratch):
                series = Series(ledger.folder, fitted.key, None)
            # Until the ledger has it, not even a partial copy lies beside the output.
            (private := scratch / "file" / path.name).parent.mkdir()
            written = _enter(fitted, table, private, series, how, scratch)
            _move(private, partial, path)
            return written


def _enter(
    fitted: Fitted,
    table: Chunks | TableSample | Partitions,
    path: Path,
    series: Series,
    how: Handover,
    scratch: Path,
) -> Written:
    earlier = series.records()
    # Real ids after pseudonyms would undo them.
    pseudonyms = how.pseudonyms or any(each.pseudonyms for each in earlier)
    keys = Keys.of(fitted, how.row_id, pseudonyms, as_text=not is_parquet(path))
    keys.require_some(pseudonyms=how.pseudonyms, keep_earlier=how.keep_earlier)
    if not keys.names and any(each.has_ids for each in earlier):
        raise OptionError("This recipient's earlier files have row ids. Give ", Option("row_id"), " again.")
    (entry := scratch / "entry").mkdir(mode=0o700)
    if isinstance(table, Partitions):
        staged, source = stage_partitions(fitted, table, keys, series, scratch / "staged")
    else:
        staged, source = stage(fitted, table, keys, series, scratch / "staged")
    is_new = source.sha256 not in {each.table_sha256 for each in earlier}
    if fitted.has_noise_but_no_id:
        refuse_repeated_rows(staged, series, is_same_table=not (is_new or keys.names))
    draft = Draft.of(fitted, staged, keys, series, entry, keep_earlier=how.keep_earlier, is_new_table=is_new)
    covered = coverage(fitted, draft.findings)
    judged = judge(draft.findings, covered.limits, keys.shown)
    record = FileRecord(
        file=path.name,
        sha256="",
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        table=source.name,
        table_sha256=source.sha256,
        recipient=how.recipient,
        columns=_in_order(fitted, keys),
        rows=staged.rows,
        groups=covered.groups,
        **draft.people,
        kept_earlier=how.keep_earlier,
        has_ids=bool(keys.names),
        row_id=how.row_id,
        # The ledger cannot join a row with keys to one with none, so neither may the recipient.
        shuffled=judged.must_shuffle or (bool(keys.names) and not all(each.has_ids for each in earlier)),
        pseudonyms=keys.pseudonyms,
        checks=judged.checks,
        notes=covered.notes,
    )
    if judged.leaking:
        refusal = FileRefusedError(fitted.verdict, record, judged.leaking)
        if how.on_unmet == "raise":
            raise refusal
        warnings.warn(str(refusal), LimitWarning, stacklevel=4)

    chunks = (_handed_out(each, fitted, keys) for each in draft.tables(record.shuffled))
    write_table(chunks, path, values=fitted.form.columns)
    if keys.pseudonyms:
        pairs = {
            column: title
            for key, name in keys.names.items()
            for column, title in ((f"real_{key}", name), (key, f"{name} pseudonym"))
        }
        write_table((_frame(each, pairs, True) for each in draft.staged), entry / PSEUDONYMS)
    record = replace(record, sha256=sha256_of(path))
    write_record(entry, record)
    (entry / RECORD_PAGE).write_text(record_page(fitted, record), encoding="utf-8")
    if (place := series.add(entry)) is None:
        raise _Overtaken
    return Written(record, place)


def _move(private: Path, partial: Path, path: Path) -> None:
    try:
        shutil.move(private, partial)
    except OSError as error:
        raise ValueError(f"{path} cannot be written: {error.strerror or error}.") from error


def _in_order(fitted: Fitted, keys: Keys) -> list[str]:
    """The keys come first, unless all columns are the table's own and can keep its order."""
    names, own = [*keys.names.values(), *fitted.form.columns], fitted.input_columns
    return sorted(names, key=own.index) if fitted.form.has_own_columns and set(names) <= set(own) else names


def _handed_out(table: pyarrow.Table, fitted: Fitted, keys: Keys) -> pd.DataFrame:
    z = table.select(list(fitted.form.no_z)).to_pandas(
        ignore_metadata=True, use_threads=False, split_blocks=True
    )
    z = fitted.form.as_released(z, as_text=keys.as_text)
    if keys.as_text and not fitted.form.has_own_columns:
        z = z.astype("float64")  # A float32 is printed with too few digits for a reader of float64.
    parts = [_frame(table, keys.names, keys.as_text), z] if keys.names else [z]
    return pd.concat(parts, axis=1)[_in_order(fitted, keys)]


def _frame(table: pyarrow.Table, names: dict[str, str], as_text: bool) -> pd.DataFrame:
    table = table.select(list(names)).rename_columns(list(names.values()))
    types = None if as_text else pd.ArrowDtype
    frame: pd.DataFrame = table.to_pandas(types_mapper=types, ignore_metadata=True, use_threads=False)
    return frame


@contextmanager
def _scratch(ledger: Ledger) -> Iterator[Path]:
    """Beside the ledger and not the output, as it holds the groups."""
    home = ledger.folder.parent
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=home) as folder:
            yield Path(folder)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise ValueError(
            f"The ledger {ledger.folder} cannot be written: {cause}. No file is released without it. "
            f"Check that {home} is writable and has room."
        ) from error
