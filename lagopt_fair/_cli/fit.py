"""`lagopt-fair fit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .console import plain_messages
from .folder import Folder
from .options import EXISTING_TABLE, assignments, encoder_options, out_folder_option, reading_options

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
    help="parity_gap, odds_gap, opportunity_gap or parity_ratio (shares); leakage, odds_leakage or "
    "opportunity_leakage (nats); rate (nats) or accuracy (a floor). leakage:sex=0.05 narrows a "
    "limit to one sensitive column.",
)
@encoder_options
@click.option(
    "--checkpoint",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Save the training here as it goes, and resume from here. It needs --seed.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier release in DIR, and its encoder.")
@reading_options
@plain_messages()
def fit(table: Path, out: Path, overwrite: bool, reading: ReadOptions, **settings: Any) -> None:
    """Train an encoder on TABLE, judge every limit, and write the release. Repeat an option for each value.

    DIR gets release.csv (the only file to hand out), verdict.json, report.html and encoder.safetensors
    (private: it holds the key of the noise). If a limit is not met, the exit status is 3 and DIR gets only
    the verdict and the report.
    """
    folder = Folder(out, overwrite)
    folder.check()

    from . import checks, release
    from .encoder import encoder_and_sample

    for path in folder.files:
        checks.refuse_to_replace(path, [table])
    encoder, sample = encoder_and_sample(table, reading, settings)
    release.fit_and_publish(encoder, sample, folder, {"command": "fit", **release.reading_notes(reading)})
    release.print_verdict(encoder)
    release.conclude(encoder, folder)
