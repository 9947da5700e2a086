"""`lagopt-fair fit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .console import plain_messages
from .folder import Folder
from .options import (
    EXISTING_TABLE,
    LIMITS_HELP,
    assignments,
    encoder_options,
    out_folder_option,
    pseudonyms_option,
    reading_options,
    row_id_option,
)

if TYPE_CHECKING:
    from .._table.options import ReadOptions


@click.command(short_help="Train an encoder, and release a table under limits.")
@click.argument("table", type=EXISTING_TABLE)
@out_folder_option
@assignments(
    "--limit",
    "limits",
    "NAME=VALUE",
    float,
    required=True,
    help=f"{LIMITS_HELP} rate: the most nats that z holds about a row. accuracy: the least accuracy for the "
    "label. leakage:sex=0.05 narrows a limit to one sensitive column.",
)
@encoder_options
@row_id_option
@pseudonyms_option
@click.option(
    "--checkpoint",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Save the training here as it goes, and resume from here. It needs --seed.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier release in DIR, and its encoder.")
@reading_options
@plain_messages()
def fit(
    table: Path, out: Path, overwrite: bool, pseudonyms: bool, reading: ReadOptions, **settings: Any
) -> None:
    """Train an encoder on TABLE, judge every limit, and write the release. Repeat an option for each value.

    DIR gets release.csv and datasheet.html, which are handed out, and verdict.json, report.html,
    encoder.safetensors and a ledger of the files released, which are private.

    If a limit is not met, the exit status is 3 and DIR gets only the verdict and the report. If the file's
    ids or order would break one, it gets nothing.
    """
    row_id = settings["row_id"]
    if pseudonyms and settings["id_column"] is None and row_id is None:
        raise ValueError("--pseudonyms replaces the ids, so it needs --id COL.")
    folder = Folder(out, overwrite)
    folder.check()

    from . import checks, release
    from .encoder import encoder_and_sample

    for path in folder.files:
        checks.refuse_to_replace(path, [table])
    encoder, sample = encoder_and_sample(table, reading, settings)
    notes = {
        "command": "fit",
        "row_id": row_id,
        "pseudonyms": pseudonyms,
    }
    written = release.fit_and_publish(encoder, sample, folder, notes)
    release.print_verdict(encoder)
    release.conclude(encoder, folder, written, reading)
