"""A file before it is judged: its rows, and what they add to the ledger."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from .._options import Option, OptionError
from .._table.ranges import Range, sorted_ranges
from .fitted import Fitted
from .judging.findings import Findings
from .ledger.people import compare, no_rows
from .ledger.series import Series, writing_given
from .staging import Keys, staged_tables


@dataclass(frozen=True)
class Draft:
    """Its rows are in private files.

    Attributes:
        staged: The rows in the table's order.
        by_person: The same in the order of the persons' keyed hashes, with any earlier z in place.
        people: How many are "new", "unchanged" and "changed".
    """

    staged: Path
    by_person: Path
    rows: int
    people: dict[str, Any]
    findings: Findings
    has_earlier_z: bool

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        staged: Path,
        keys: Keys,
        series: Series,
        entry: Path,
        *,
        keep_earlier: bool,
        is_new_table: bool,
    ) -> "Draft":
        """The new versions are written into `entry`."""
        scratch, no_z = staged.parent, fitted.form.no_z
        by_person, z = scratch / "by_person.parquet", list(no_z)
        n_rows, schema = pyarrow.parquet.read_metadata(staged).num_rows, pyarrow.parquet.read_schema(staged)
        findings, people = Findings(fitted.task, fitted.form, bool(keys.names)), Counter[str]()
        ranges = sorted_ranges(staged_tables(staged), "person", 2**64, n_rows + series.n_rows(), scratch)
        with (
            writing_given(entry, series, no_rows(no_z)) as add,
            pyarrow.parquet.ParquetWriter(
                by_person, schema, use_dictionary=False, compression="none"
            ) as kept,
        ):
            for each in ranges:
                earlier = _earlier(series, each, no_z)
                found = compare(_frame(each.rows, keys), earlier, no_z, keep_earlier, series.masked)
                people.update(new=found.new, unchanged=found.unchanged, changed=found.changed)
                # With no keys, an equal z in the same place may be another person's.
                is_added = found.is_added | (not keys.names and is_new_table)
                added = found.rows[is_added].assign(entry=len(series.entries))
                add(added)
                findings.add(found.rows, added, earlier, series.masked)
                columns = [
                    pyarrow.array(found.rows[name], schema.field(name).type) if name in z else each.rows[name]
                    for name in schema.names
                ]
                # Within a person too, the order must not be the table's.
                order = np.lexsort([found.rows[name] for name in (z[0], "row", "person")])
                kept.write_table(pyarrow.table(columns, schema=schema).take(order))
        return cls(staged, by_person, n_rows, people, findings, keep_earlier and people["changed"] > 0)

    def tables(self, shuffled: bool) -> Iterator[pyarrow.Table]:
        if shuffled or not self.has_earlier_z:
            return staged_tables(self.by_person if shuffled else self.staged)
        tables = staged_tables(self.by_person)
        return (
            each.rows for each in sorted_ranges(tables, "position", self.rows, self.rows, self.staged.parent)
        )


def _earlier(series: Series, wanted: Range, no_z: pd.DataFrame) -> pd.DataFrame:
    entries = [rows.assign(entry=index) for index, rows in enumerate(series.given(wanted.first, wanted.last))]
    return pd.concat(entries, ignore_index=True) if entries else no_rows(no_z).assign(entry=0)


def _frame(rows: pyarrow.Table, keys: Keys) -> pd.DataFrame:
    # The ids stay in Arrow, as only a sample of them is ever read.
    ids = {name: rows[name] for name in rows.schema.names if name.endswith("id")}
    frame: pd.DataFrame = rows.drop_columns(list(ids)).to_pandas(ignore_metadata=True, use_threads=False)
    frame = frame.assign(**{name: pd.arrays.ArrowExtensionArray(each) for name, each in ids.items()})
    if "row_id" in ids and (is_repeated := frame.duplicated(["person", "row"])).any():
        repeated = frame["real_row_id" if keys.pseudonyms else "row_id"][is_repeated].iloc[0]
        raise OptionError(
            f"The column {keys.names['row_id']!r} does not tell rows apart: it repeats '{repeated}'. Give ",
            Option("row_id"),
            " a column with another value in each of a person's rows.",
        )
    return frame
