"""`lagopt-fair sweep`."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._release.files import DATA_SHEET, ENCODER, LEDGER, VERDICT
from .console import NotMet, is_writer, plain_messages, print_table
from .folder import refuse_unwritable
from .options import EXISTING_TABLE, encoder_options, out_folder_option, reading_options

if TYPE_CHECKING:
    from .._sweep import Sweep
    from .._table.options import ReadOptions

TABLE, PLOT, ENCODERS = "sweep.csv", "sweep.png", "encoders"


def _lists(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[float]]:
    lists: dict[str, list[float]] = {}
    for text in texts:
        name, _equals, values = text.rpartition("=")
        if re.search(r"(^|,)0,[0-9]+(,|$)|,0[0-9]", values.strip()):
            raise click.BadParameter(f"{text!r} may hold a decimal comma. Write 0.1, or 0.0,1.0 for a list.")
        try:
            numbers = [float(value) for value in values.split(",")]
        except ValueError:
            numbers = []
        if not (name.strip() and numbers):
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE[,VALUE], such as rate=2,5,10.")
        lists[name.strip()] = list(dict.fromkeys([*lists.get(name.strip(), []), *numbers]))
    if all(len(values) == 1 for values in lists.values()):
        raise click.BadParameter("Give several values of a limit, such as leakage=0.02,0.05,0.1, or use fit.")
    return lists


@click.command(short_help="Fit at several limits, and show what each costs.")
@click.argument("table", type=EXISTING_TABLE)
@out_folder_option
@click.option(
    "--limit",
    "limits",
    metavar="NAME=VALUE[,VALUE]",
    multiple=True,
    required=True,
    callback=_lists,
    help="A limit as in fit. With several values, in a list or by repeating the option, it is swept.",
)
@encoder_options
@click.option("--overwrite", is_flag=True, help="Replace an earlier sweep in DIR, and its encoders.")
@reading_options
@plain_messages()
def sweep(table: Path, out: Path, overwrite: bool, reading: ReadOptions, **settings: Any) -> None:
    """Fit an encoder on TABLE at every combination of the limits, and show utility against them.

    DIR gets sweep.csv, sweep.png, and under encoders/ a private folder for each setting that is met. Give one
    of those to transform to release the table, and only one: two releases tell more than either limit. The
    exit status is 3 if no setting is met.
    """
    _check(out, overwrite)

    from lagopt.files import replacing_together

    from .. import _sweep
    from .._table.write import write_table
    from . import checks, release
    from .encoder import encoder_and_sample

    checks.refuse_to_replace(out / TABLE, [table])
    if table.resolve().is_relative_to((out / ENCODERS).resolve()):
        raise ValueError(f"Writing {out / ENCODERS} would replace {table}. Choose another --out.")
    swept = {name: values for name, values in settings["limits"].items() if len(values) > 1}
    settings["limits"] = {name: values[0] for name, values in settings["limits"].items()}
    encoder, sample = encoder_and_sample(table, reading, settings)
    release.refuse_full(out)
    found = _sweep.sweep(encoder, swept, sample)
    if not is_writer():
        return

    # The table is the first out and the last in, so it never lists another run's encoders.
    with replacing_together(out, (TABLE, PLOT, ENCODERS)) as partial:
        folders = _write_encoders(found, partial, {"command": "sweep"})
        rows = found.table.assign(encoder=folders)
        write_table(rows, partial / TABLE)
        found.plot().savefig(partial / PLOT, dpi=140)
        _check(out, overwrite)
        for ledger in (out / ENCODERS).glob(f"*/{LEDGER}"):  # It tells of files that are handed out already.
            shutil.copytree(ledger, partial / ledger.relative_to(out))
    cells = rows.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else str(cell))
    print_table([list(rows.columns), *cells.to_numpy().tolist()])
    unit = "as the share of cells changed" if found.encoders[0].form_ == "table" else "in nats a row"
    click.echo(f"Utility is minus the objective on held-out rows, {unit}. Wrote {out / TABLE} and {PLOT}.")
    if not rows["met"].any():
        raise NotMet("No setting is met.")
    click.echo(
        f"To release one setting, and only one: lagopt-fair transform {out / ENCODERS}/N TABLE --out FILE"
    )


def _check(out: Path, overwrite: bool) -> None:
    refuse_unwritable(out)
    for path in filter(os.path.lexists, (out / TABLE, out / PLOT, out / ENCODERS)):
        if not overwrite:
            raise ValueError(f"{out} already holds {path.name}. Choose another --out, or pass --overwrite.")
        if path.is_dir() != (path.name == ENCODERS) or path.is_symlink():
            raise ValueError(f"{path} is not what a sweep writes. Move it, or change --out.")
    strangers = (
        path for path in (out / ENCODERS).rglob("*") if not path.is_dir() and LEDGER not in path.parts
    )
    if stranger := next(
        (path for path in strangers if path.name not in (ENCODER, VERDICT, DATA_SHEET)), None
    ):
        raise ValueError(f"{stranger} would be lost. Move it, or change --out.")


def _write_encoders(found: Sweep, into: Path, notes: dict[str, Any]) -> list[str]:
    """Each setting's folder, or nothing where a limit is not met."""
    from . import release
    from .strict_json import write_json

    (into / ENCODERS).mkdir()
    folders = []
    for number, encoder in enumerate(found.encoders, start=1):
        folder = "" if release.unmet(encoder) else f"{ENCODERS}/{number}"
        if folder:
            (into / folder).mkdir()
            encoder.save(into / folder / ENCODER)
            write_json(release.verdict_record(encoder) | notes, into / folder / VERDICT)
        folders.append(folder)
    return folders
