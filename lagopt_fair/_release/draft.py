"""A file before it is judged: its rows, and what they add to the ledger."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from .._options import Option, OptionError
from .._table.ranges import Range, sorted_ranges
from .._table.spool import Spool
from .fitted import Fitted
from .judging.findings import Findings
from .ledger.people import by_person, compare, no_rows
from .ledger.series import Series, writing_given
from .staging import Keys


@dataclass(frozen=True)
class Draft:
    """Its rows are in private files.

    Attributes:
        staged: The rows in the table's order.
        by_person: The same in the order of the persons' keyed hashes, with any earlier z in place.
        people: How many are "new", "unchanged" and "changed".
    """

    staged: Spool
    by_person: Spool
    people: dict[str, Any]
    findings: Findings
    has_earlier_z: bool
    scratch: Path

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        staged: Spool,
        keys: Keys,
        series: Series,
        entry: Path,
        *,
        keep_earlier: bool,
        is_new_table: bool,
    ) -> "Draft":
        """The new versions are written into `entry`, and temporary files beside it."""
        scratch, no_z = entry.parent, fitted.form.no_z
        findings, people = Findings(fitted.task, fitted.form, bool(keys.names)), Counter[str]()

        def joined(add: Callable[[pd.DataFrame], None]) -> Iterator[pyarrow.Table]:
            for each in sorted_ranges(staged, "person", 2**64, staged.rows + series.n_rows(), scratch):
                given, earlier = _frame(each.rows, keys), _earlier(series, each, no_z)
                found = compare(given, earlier, no_z, keep_earlier, series.masked)
                people.update(new=found.new, unchanged=found.unchanged, changed=found.changed)
                # With no keys, an equal z in the same place may be another person's.
                is_added = found.is_added | (not keys.names and is_new_table)
                added = (found.rows if is_added.all() else found.rows[is_added]).assign(
                    entry=len(series.entries)
                )
                add(added)
                findings.add(found.rows, added, earlier, series.masked)
                table = each.rows if found.rows is given else _with_z(each.rows, found.rows[list(no_z)])
                if found.new + found.unchanged + found.changed < len(table):
                    # Within a person too, the order must not be the table's.
                    table = table.take(by_person(found.rows, "row", no_z.columns[0]))
                yield table

        with writing_given(entry, series, no_rows(no_z)) as add:
            in_order = Spool.of(joined(add), scratch / "by_person")
        return cls(staged, in_order, people, findings, keep_earlier and people["changed"] > 0, scratch)

    def tables(self, shuffled: bool) -> Iterable[pyarrow.Table]:
        if shuffled or not self.has_earlier_z:
            return self.by_person if shuffled else self.staged
        rows = self.staged.rows
        return (each.rows for each in sorted_ranges(self.by_person, "position", rows, rows, self.scratch))


def _with_z(table: pyarrow.Table, z: pd.DataFrame) -> pyarrow.Table:
    columns = [pyarrow.array(z[it.name], it.type) if it.name in z else table[it.name] for it in table.schema]
    return pyarrow.table(columns, schema=table.schema)


def _earlier(series: Series, wanted: Range, no_z: pd.DataFrame) -> pd.DataFrame:
    entries = [rows.assign(entry=index) for index, rows in enumerate(series.given(wanted.first, wanted.last))]
    return pd.concat(entries, ignore_index=True) if entries else no_rows(no_z).assign(entry=0)


def _frame(rows: pyarrow.Table, keys: Keys) -> pd.DataFrame:
    # The ids stay in Arrow, as only a sample of them is ever read.
    ids = {name: rows[name] for name in rows.schema.names if name.endswith("id")}
    frame: pd.DataFrame = rows.drop_columns(list(ids)).to_pandas(
        ignore_metadata=True, use_threads=False, split_blocks=True
    )
    frame = frame.assign(**{name: pd.arrays.ArrowExtensionArray(each) for name, each in ids.items()})
    if "row_id" in ids and (is_repeated := frame.duplicated(["person", "row"])).any():
        repeated = frame["real_row_id" if keys.pseudonyms else "row_id"][is_repeated].iloc[0]
        raise OptionError(
            f"The column {keys.names['row_id']!r} does not tell rows apart: it repeats '{repeated}'. Give ",
            Option("row_id"),
            " a column with another value in each of a person's rows.",
        )
    return frame
