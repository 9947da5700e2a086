"""`lagopt-fair audit`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .console import NotMet, plain_messages
from .options import EXISTING_FILE, SEED, assignments, group_options, reading_options

if TYPE_CHECKING:
    from .._table import ReadOptions


@click.command(short_help="Find what any representation tells of the groups.")
@click.argument("representation", type=EXISTING_FILE)
@click.argument("table", type=EXISTING_FILE)
@group_options
@click.option("--id", "id_column", metavar="COL", help="Joins the two files. [default: row by row]")
@click.option("--drop", metavar="COL", multiple=True, help="A column of REPRESENTATION that is not z.")
@assignments("--limit", "limits", "NAME=VALUE", float, help="A gap or a leakage to check, as in fit.")
@click.option("--seed", "random_state", metavar="N", type=SEED, default=0, help="[default: 0]")
@click.option(
    "--out", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Also write JSON here."
)
@reading_options
@plain_messages()
def audit(representation: Path, table: Path, out: Path | None, reading: ReadOptions, **settings: Any) -> None:
    """Try to tell the groups apart from the numbers in REPRESENTATION, whoever made them.

    TABLE holds the sensitive columns and the label, and the reading options apply to it. An audit can show
    that a limit is broken, and can never certify one. The exit status is 3 if a limit is exceeded, or if the
    rows are too few to tell.
    """
    from .. import _audit
    from .._features import find_columns
    from .._table import read_table
    from . import checks
    from .join import rows_of_table
    from .strict_json import write_json

    if out is not None:
        checks.refuse_to_replace(out, [representation, table])
        if not out.parent.is_dir():
            raise ValueError(f"{out} cannot be written: there is no folder {out.parent}.")
    checks.refuse_repeated_limits(settings["limits"], settings["sensitive"])
    id_column = settings.pop("id_column")
    as_text = [] if id_column is None else [id_column]
    z = read_table(representation, text_columns=as_text).rename(columns=str)
    people = read_table(table, reading, text_columns=as_text).rename(columns=str)
    roles = {"--sensitive": settings.pop("sensitive"), "--label": [settings.pop("label")], "--id": as_text}
    columns = checks.columns_by_role(people, roles)
    people = rows_of_table(z, people, id_column)
    label, ids = (people[columns[role][0]] if columns[role] else None for role in ("--label", "--id"))
    z = z.drop(columns=find_columns(z, [*as_text, *settings.pop("drop")]))

    found = _audit.audit(z, people[columns["--sensitive"]], label, ids=ids, **settings)
    click.echo(found)
    if out is not None:
        write_json(dataclasses.asdict(found), out)
    if found.failed:
        outcomes = ", ".join(f"{name} ({found.findings[name].outcome})" for name in found.failed)
        raise NotMet(f"The audit does not bear out {outcomes}.")
