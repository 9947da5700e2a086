"""`lagopt-fair inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .console import plain_messages
from .options import EXISTING_TABLE, inspect_options, reading_options

if TYPE_CHECKING:
    from .._problem.request import Request
    from .._table.options import ReadOptions
    from .._table.sample import TableSample


@click.command(short_help="Show how a table is read, and the limits that it can support.")
@click.argument("table", type=EXISTING_TABLE)
@inspect_options
@reading_options
@plain_messages()
def inspect(table: Path, reading: ReadOptions, confidence: float, **settings: Any) -> None:
    """Show each column of TABLE with its type and treatment. Nothing is trained or written.

    With --sensitive it also shows the groups and the tightest limits that their sizes can support, and with
    --label the classes. If the table has problems, all are listed, and the exit status is 2.
    """
    from .._problem.faults import TableError
    from .._problem.request import Request
    from .._problem.validation import Validation, all_faults
    from .._table.read import Table
    from . import overview

    if settings["label"] is None and settings["positive"] is not None:
        raise ValueError("--positive names a class of the label, so it needs --label COL.")
    settings["types"] |= dict.fromkeys(settings.pop("drop"), "drop")
    request = Request(Table(table, reading), settings.pop("label"), may_pool=True, **settings)
    limits = []

    def verify(mended: Request, sample: TableSample) -> None:
        if mended.sensitive:  # Only this part needs torch.
            from .._supported import supported_limits

            limits.extend(supported_limits(mended, sample, confidence))

    faults, validation = all_faults(request, Validation.of, verify)
    overview.print_overview(validation, faults)
    overview.print_limits(limits, confidence)
    if faults:
        raise TableError.of(faults)
    click.echo(
        "No problem was found." + " Add --sensitive COL for groups and limits." * (not request.sensitive)
    )
