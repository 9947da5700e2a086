"""Starting a ledger from the release that `lagopt-fair fit` left beside an encoder that has none."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from ..._table.chunks import Chunks, error_context
from ..._table.ranges import sorted_ranges
from ..._table.read import Table
from ..._table.source import sha256_of
from ..files import ENCODER, RELEASE, VERDICT, recorded_in
from ..fitted import Fitted
from ..record import FileRecord
from .people import no_rows
from .place import lost_files
from .series import Series, write_record, writing_given


def start_from_release(fitted: Fitted, encoder_file: Path, series: Series, scratch: Path) -> bool:
    """Whether there was a release that the series lacked. Its groups are not known."""
    release, recorded = encoder_file.with_name(RELEASE), recorded_in(encoder_file.with_name(VERDICT))
    if encoder_file.name != ENCODER or recorded.get("command") not in ("fit", "demo"):
        return False
    if any(each.file == RELEASE for each in series.records()):
        return False
    z, empty, people, rows = fitted.form.columns, no_rows(fitted.form.no_z), 0, 0
    if not release.is_file() or recorded.get("pseudonyms"):
        if series.folder.is_dir():  # Its owner has deleted the entry of a file that was never handed out.
            return False
        cause = (
            f"{encoder_file.parent} has no ledger of the fit's files, and no {RELEASE} with the table's ids"
        )
        raise lost_files(cause, "either")

    def tables() -> Iterator[pyarrow.Table]:
        for chunk in Chunks(Table(release), id_column=fitted.id_column).read("reading"):
            if not set(z) <= set(chunk.frame.columns):
                raise ValueError("It is not the release of this encoder. Restore it, or move it away.")
            own: dict[str, Any] = {
                "person": series.hashed(chunk.ids.astype(str), "person"),
                "row": 0,
                "group": -1,
                "label": -1,
            }
            frame = fitted.form.from_released(chunk.frame).assign(**own).astype(empty.dtypes.to_dict())
            yield pyarrow.Table.from_pandas(frame, preserve_index=False, nthreads=1)

    (entry := scratch / "first").mkdir(mode=0o700)
    with release.open("rb") as file:
        lines = sum(1 for _ in file)
    with error_context(str(release)), writing_given(entry, series, empty) as add:
        for each in sorted_ranges(tables(), "person", 2**64, max(lines, 1), scratch):
            frame: pd.DataFrame = each.rows.to_pandas(use_threads=False)
            add(frame)
            people, rows = people + len(np.unique(frame["person"])), rows + len(frame)
    record = FileRecord(
        file=RELEASE,
        sha256=sha256_of(release),
        date=datetime.fromtimestamp(release.stat().st_mtime, UTC).isoformat(timespec="seconds"),
        table="the table of the fit",
        table_sha256="",
        recipient=None,
        columns=[*filter(None, [fitted.id_column]), *z],
        rows=rows,
        groups={},
        new=people,
        unchanged=0,
        changed=0,
        kept_earlier=False,
        has_ids=fitted.id_column is not None,
        row_id=None,
        shuffled=False,
        pseudonyms=False,
        checks=[],
        notes=["It was written before the ledger was, and is entered as it stands, without being judged."],
    )
    write_record(entry, record)
    series.add(entry)
    return True
