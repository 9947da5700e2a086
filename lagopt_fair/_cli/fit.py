"""`lagopt-fair fit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .console import plain_messages
from .folder import Folder
from .options import EXISTING_FILE, SEED, assignments, group_options, reading_options

if TYPE_CHECKING:
    from .._table import ReadOptions


@click.command(short_help="Train an encoder, and release a table under limits.")
@click.argument("table", type=EXISTING_FILE)
@click.option(
    "--out", metavar="DIR", type=click.Path(path_type=Path), required=True, help="The folder to write."
)
@assignments(
    "--limit",
    "limits",
    "NAME=VALUE",
    float,
    required=True,
    help="parity_gap, odds_gap or opportunity_gap (shares, certified); leakage, odds_leakage or "
    "opportunity_leakage (nats, audited); rate (nats) or accuracy (a floor). leakage:sex=0.05 narrows a "
    "limit to one sensitive column.",
)
@group_options
@click.option(
    "--id",
    "id_column",
    metavar="COL",
    help="Tells persons apart. It is copied into the release, so it must not give the group away.",
)
@click.option("--drop", metavar="COL", multiple=True, help="A column to leave out.")
@assignments(
    "--type", "types", "COL=TYPE", str, help="boolean, category, number, date, date-dmy or date-mdy."
)
@assignments(
    "--objective",
    "objective",
    "NAME[=WEIGHT]",
    float,
    bare=1.0,
    help="What z should keep: reconstruction (the whole row) or label. [default: reconstruction]",
)
@click.option("--components", "n_components", metavar="N", type=int, help="The number of columns of z.")
@click.option(
    "--needs-sensitive/--no-needs-sensitive",
    default=True,
    help="Whether the encoder sees the sensitive columns, so that transform needs them. [default: it does]",
)
@click.option("--seed", "random_state", metavar="N", type=SEED, help="Makes the run repeatable.")
@click.option("--device", metavar="NAME", default="cpu", show_default=True, help="Such as cuda.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier release in DIR, and its encoder.")
@reading_options
@plain_messages()
def fit(
    table: Path, out: Path, overwrite: bool, label: str | None, reading: ReadOptions, **settings: Any
) -> None:
    """Train an encoder on TABLE, judge every limit, and write the release. Repeat an option for each value.

    DIR gets release.csv (the only file to hand out), verdict.json, report.html and encoder.safetensors
    (private: it holds the key of the noise). If a limit is not met, the exit status is 3 and DIR gets only
    the verdict and the report.
    """
    folder = Folder(out, overwrite)
    folder.check()

    from .._estimator import FairEncoder
    from .._features import Label, find_columns
    from .._table import read_table
    from . import checks, release

    for path in folder.files:
        checks.refuse_to_replace(path, [table])
    checks.refuse_repeated_limits(settings["limits"], settings["sensitive"])
    if label is None and settings["positive"] is not None:
        raise ValueError("--positive names a class of the label, so it needs --label COL.")
    id_column = settings.pop("id_column")
    X = read_table(table, reading, text_columns=[] if id_column is None else [id_column]).rename(columns=str)
    columns = checks.columns_by_role(
        X,
        {
            "--sensitive": settings.pop("sensitive"),
            "--label": [label],
            "--id": [id_column],
            "--drop": settings.pop("drop"),
            "--type": list(settings["types"]),
        },
    )
    y = None if label is None else X.pop(find_columns(X, [label])[0])
    if y is not None:
        Label.learn(y, settings["positive"])  # The encoder passes over a bad label that no term needs.

    settings["types"] |= dict.fromkeys(columns["--drop"], "drop")
    settings["objective"] = settings["objective"] or "reconstruction"
    encoder = FairEncoder(columns["--sensitive"], id_column=next(iter(columns["--id"]), None), **settings)
    release.fit_and_publish(encoder, X, y, folder, {"command": "fit", "missing": reading.missing})
    release.print_verdict(encoder)
    release.conclude(encoder, folder)
