"""`lagopt-fair audit`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._options import prefixed
from .console import NotMet, is_writer, plain_messages
from .options import EXISTING_TABLE, SEED, assignments, group_options, reading_options, row_id_option

if TYPE_CHECKING:
    from .._table.options import ReadOptions


@click.command(short_help="Find what any representation reveals about the groups.")
@click.argument("representation", type=EXISTING_TABLE)
@click.argument("table", type=EXISTING_TABLE)
@group_options
@click.option("--id", "id_column", metavar="COL", help="Joins the two files. [default: row by row]")
@row_id_option
@click.option("--drop", metavar="COL", multiple=True, help="A column of REPRESENTATION that is not z.")
@assignments("--limit", "limits", "NAME=VALUE", float, help="A gap, ratio or leakage, as in fit.")
@click.option("--seed", "random_state", metavar="N", type=SEED, default=0, help="[default: 0]")
@click.option(
    "--out", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Also write JSON here."
)
@reading_options
@plain_messages()
def audit(representation: Path, table: Path, out: Path | None, reading: ReadOptions, **settings: Any) -> None:
    """Try to tell the groups apart from the numbers in REPRESENTATION, whoever made them.

    TABLE holds the sensitive columns and the label, and the reading options apply to it. An audit can show
    that a limit is broken, and can never certify one. The exit status is 3 if a limit is exceeded (for
    parity_ratio, if the ratio is under it), or if the rows are too few to tell.
    """
    if not is_writer():
        return
    from .. import _audit
    from .._problem.terms import refuse_repeated_limits
    from .._table.chunks import Chunks
    from .._table.frame import find_columns
    from .._table.read import Table
    from .._table.sample import TableSample
    from . import checks
    from .join import matched, with_rare_groups
    from .strict_json import write_json

    if out is not None:
        checks.refuse_to_replace(out, [representation, table])
        if not out.parent.is_dir():
            raise ValueError(f"{out} cannot be written: there is no folder {out.parent}.")
    refuse_repeated_limits(settings["limits"], settings["sensitive"])
    id_column, row_id = settings.pop("id_column"), settings.pop("row_id")
    keys = [name for name in (id_column, row_id) if name is not None]
    label, people = settings.pop("label"), Table(table, reading)
    roles = {
        "--sensitive": settings.pop("sensitive"),
        "--label": [label],
        "--id": [id_column],
        "--row-id": [row_id],
    }
    sensitive = checks.columns_by_role(people, roles)["--sensitive"]
    try:
        z = TableSample.of(Chunks(Table(representation, text_columns=keys), id_column=row_id or id_column))
    except ValueError as error:
        raise prefixed("In the representation: ", error) from error
    chunks = Chunks(people, label, None, sensitive, row_id or id_column)
    ours, rows = matched(z, with_rare_groups(z, chunks, settings["cuts"], settings["continuous"]), chunks)
    left_out = [*keys, *settings.pop("drop")]
    numbers = ours.frame.drop(columns=find_columns(ours.frame, left_out))
    with z.error_context():
        ids = None if id_column is None else ours.frame[find_columns(ours.frame, [id_column])[0]]
        found = _audit.audit(numbers, rows.sensitive, rows.labels, ids=ids, **settings)
    if not z.is_whole:
        drawn = f"{len(numbers):,} of the {z.n_rows:,} rows were drawn for this audit"
        click.echo(f"{drawn}, with some of every group.\n")
    click.echo(found)
    if out is not None:
        write_json({"lagopt_audit": 1, **dataclasses.asdict(found)}, out)
    if found.failed:
        outcomes = ", ".join(f"{name} ({found.findings[name].outcome})" for name in found.failed)
        raise NotMet(f"The audit does not confirm {outcomes}.")
