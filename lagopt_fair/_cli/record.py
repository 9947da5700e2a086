"""What the commands say of a file that they wrote."""

import click

from .._release.ledger.series import PSEUDONYMS
from .._release.report.wording import is_outside, joined
from .._release.writer import SHUFFLED, Written
from .._table.options import ReadOptions
from .console import print_table


def print_record(written: Written, reading: ReadOptions) -> None:
    record = written.record
    rows = [
        (
            each.name,
            f"{each.sense} {each.limit:g}",
            f"{each.value:.3f}",
            "exact" if each.exact else "probed",
            joined(each.parts),
            "outside, within chance" if is_outside(each) else "inside",
        )
        for each in record.checks
    ]
    if rows:
        print_table([("on this file", "must be", "found", "how", "from", "it is"), *rows])
    lines = list(record.notes)
    if record.shuffled:
        lines.append(SHUFFLED)
    if record.pseudonyms:
        lines.append(f"The ids are pseudonyms. Their map is private: {written.entry / PSEUDONYMS}")
    if record.has_ids and record.rows > record.new + record.unchanged + record.changed and not record.row_id:
        lines.append("Some people have several rows, and a join by id would double them. Give --row-id COL.")
    for line in lines:
        click.echo(f"{line}\n")
    print_dropped_rows(reading, record.has_ids)


def print_people(written: Written) -> None:
    record = written.record
    who = "People" if record.has_ids else "Rows, matched by their position even if they are other people"
    kept = ", who keep the z that they had" if record.kept_earlier and record.changed else ""
    click.echo(
        f"{who}: {record.new:,} new, {record.unchanged:,} unchanged, {record.changed:,} changed{kept}.\n"
    )


def print_dropped_rows(reading: ReadOptions, has_ids: bool) -> None:
    if reading.drop_rows and not has_ids:
        click.echo(
            "The file has no id, and holds the rows that --drop-rows left, in their order. Drop the same "
            "rows from any table that you put beside it.\n"
        )
