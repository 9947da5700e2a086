"""`lagopt-fair transform`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._release.files import DATA_SHEET, ENCODER, LEDGER, VERDICT
from .console import NotMet, is_writer, plain_messages
from .folder import Folder
from .options import (
    EXISTING_TABLE,
    device_option,
    fitted_folder_argument,
    out_table_option,
    pseudonyms_option,
    reading_options,
    row_id_option,
)

if TYPE_CHECKING:
    from .._table.options import ReadOptions


@click.command(short_help="Release more rows with a fitted encoder.")
@fitted_folder_argument
@click.argument("table", type=EXISTING_TABLE)
@out_table_option
@click.option("--recipient", metavar="NAME", help="Who gets the file. It is judged with their earlier files.")
@click.option("--keep-earlier", is_flag=True, help="Release the earlier z of people whose rows changed.")
@row_id_option
@pseudonyms_option
@click.option(
    "--label", metavar="COL", help="The label for odds and opportunity limits. [default: the fit's]"
)
@device_option
@reading_options
@plain_messages()
def transform(
    directory: Path, table: Path, out: Path, device: str, label: str | None, reading: ReadOptions, **how: Any
) -> None:
    """Release the rows of TABLE with the encoder that fit wrote to DIR.

    The file is judged first, with its ids, its order and the files that the recipient has had. If it is over
    a limit beyond chance, the exit status is 3 and nothing is written. A row gets the same z as before while
    its content and its id stay the same.
    """
    if not is_writer():
        return
    folder = Folder(directory)
    recorded = folder.whole_verdict()
    if not (directory / ENCODER).is_file():
        if recorded.get("met") is False:
            raise NotMet(f"The fit in {directory} did not meet its limits, so it left no encoder.")
        raise ValueError(f"{directory} holds no {ENCODER}. Give the folder that fit wrote.")

    from .._estimator import FairEncoder
    from .._release.ledger.series import RECORD_PAGE
    from .._release.writer import Handover, write_release
    from .._report import write_data_sheet
    from .._table.read import Table
    from . import checks, release
    from .later import as_the_fit_read, later_faults_at_once
    from .record import print_people, print_record

    checks.refuse_to_replace(out, [table, *folder.files])
    if LEDGER in out.resolve().parts:
        raise ValueError(f"{out} would be inside the private ledger. Choose another --out.")
    encoder = FairEncoder.load(directory / ENCODER, device=device)
    if missed := release.unmet(encoder):
        release.print_verdict(encoder)
        raise NotMet(f"The encoder in {directory} does not meet {', '.join(missed)}. Nothing was written.")

    recorded = recorded or encoder.fitted_.reading or {}
    if not recorded:
        warnings.warn(
            f"{directory} holds no {VERDICT}, so the fit's --missing and --drop-rows are not known. If it "
            "had any, give them again before you hand out this file.",
            stacklevel=1,
        )
    reading = as_the_fit_read(table, reading, recorded, encoder.fitted_.label_column)
    # The fit's choices hold for later files too, as they may be what keeps the ids from telling.
    how |= {name: how[name] or recorded[name] for name in ("row_id", "pseudonyms") if name in recorded}
    chunks = encoder._to_release(Table(table, reading), None, y=label)
    with later_faults_at_once(encoder.fitted_, chunks):
        written = write_release(encoder.fitted_, chunks, out, encoder.ledger_, Handover(**how))
    if not (directory / DATA_SHEET).exists():
        write_data_sheet(encoder, directory / DATA_SHEET)
    print_people(written)
    print_record(written, reading)
    click.echo(f"Wrote {written.record.rows:,} rows to {out}. Hand it out with {directory / DATA_SHEET}.")
    click.echo(f"Its record is private: {written.entry / RECORD_PAGE}")
    if encoder.fitted_.has_noise_but_no_id and not written.record.has_ids:
        click.echo(
            "The fit had no --id, so a row's noise follows its position and the rows around it. Do not hand "
            "out a row again from another table: the limits cover one release of each row."
        )
