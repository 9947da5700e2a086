"""`lagopt-fair transform`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .console import NotMet, is_writer, plain_messages
from .folder import ENCODER, Folder
from .options import EXISTING_TABLE, device_option, reading_options

if TYPE_CHECKING:
    from .._table import ReadOptions


@click.command(short_help="Release more rows with a fitted encoder.")
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("table", type=EXISTING_TABLE)
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="A .csv, .tsv or .parquet file.",
)
@device_option
@reading_options
@plain_messages()
def transform(directory: Path, table: Path, out: Path, device: str, reading: ReadOptions) -> None:
    """Release the rows of TABLE with the encoder that fit wrote to DIR.

    A row gets the same z as before while its content and its id (or, with no id, its position) stay the same.
    """
    if not is_writer():
        return
    folder = Folder(directory)
    recorded = folder.verdict()
    if not (directory / ENCODER).is_file():
        if recorded.get("met") is False:
            raise NotMet(f"The fit in {directory} did not meet its limits, so it left no encoder.")
        raise ValueError(f"{directory} holds no {ENCODER}. Give the folder that fit wrote.")

    from .._estimator import FairEncoder
    from .._table import Table
    from . import checks, release

    checks.refuse_to_replace(out, [table, *folder.files])
    encoder = FairEncoder.load(directory / ENCODER, device=device)
    if missed := release.unmet(encoder):
        release.print_verdict(encoder)
        raise NotMet(f"The encoder in {directory} does not meet {', '.join(missed)}. Nothing was written.")

    # A marker that was missing at the fit and is a number now would give its row a second z.
    reading = dataclasses.replace(reading, missing=[*recorded.get("missing", ()), *reading.missing])
    if reading.decimal is None and (decimal := recorded.get("decimal")):
        reading = dataclasses.replace(reading, decimal=decimal)
        click.echo(f"Reading with --decimal '{decimal}', as the fit did.")
    # Rows that the fit left out, perhaps for want of consent, must not get out this way.
    again = [(name, value) for name, value in recorded.get("drop_rows", ())]
    reading = dataclasses.replace(reading, drop_rows=list(dict.fromkeys([*again, *reading.drop_rows])))
    checks.refuse_to_drop_rows(reading, encoder.id_column)
    click.echo(f"Wrote {encoder.write_release(Table(table, reading), out):,} rows to {out}.")
    if encoder.id_column is None:
        click.echo(
            "The fit had no --id, so a row's noise follows its position. Do not hand out a row again from "
            "another position: the limits cover one release of each row."
        )
