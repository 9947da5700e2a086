"""`lagopt-fair classify` and `lagopt-fair predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._release.files import CLASSIFIER, VERDICT
from .console import NotMet, is_writer, plain_messages, print_table
from .folder import Folder
from .options import (
    EXISTING_TABLE,
    LIMITS_HELP,
    assignments,
    classifier_options,
    fitted_folder_argument,
    out_folder_option,
    out_table_option,
    reading_options,
)

if TYPE_CHECKING:
    from .._table.options import ReadOptions

_PURPOSES = {CLASSIFIER: "the classifier, for predict", VERDICT: "the verdict"}


@click.command(short_help="Train a classifier whose decisions keep limits.")
@click.argument("table", type=EXISTING_TABLE)
@out_folder_option
@assignments(
    "--limit",
    "limits",
    "NAME=VALUE",
    float,
    required=True,
    help=f"{LIMITS_HELP} parity_gap:sex=0.05 narrows a limit to one sensitive column.",
)
@classifier_options
@click.option("--overwrite", is_flag=True, help="Replace an earlier classifier or release in DIR.")
@reading_options
@plain_messages()
def classify(table: Path, out: Path, overwrite: bool, reading: ReadOptions, **settings: Any) -> None:
    """Train a classifier on TABLE, and certify every limit. Repeat an option for each value.

    DIR gets classifier.safetensors and verdict.json. If a limit is not met, or only by a constant classifier,
    the exit status is 3 and DIR gets only the verdict.
    """
    folder = Folder(out, overwrite)
    folder.check()

    from lagopt import Processes

    from .._classifier import FairClassifier
    from . import checks, release
    from .encoder import params_and_sample
    from .strict_json import write_json

    for path in folder.files:
        checks.refuse_to_replace(path, [table])
    params, sample = params_and_sample(table, reading, settings, decides=True)
    release.refuse_full(out)
    classifier = FairClassifier(**params)
    # A fit that misses a limit is kept for its verdict. The stored classifier gets the safe setting back.
    classifier.set_params(on_unmet="warn").fit(sample, None).set_params(on_unmet="raise")
    missed = release.unmet(classifier)
    with Processes().together():
        if is_writer():
            with folder.publishing() as partial:
                write_json(release.verdict_record(classifier) | {"command": "classify"}, partial / VERDICT)
                if not missed:
                    classifier.save(partial / CLASSIFIER)
    release.print_verdict(classifier)
    figures = classifier.fitted_.history.iloc[-1]
    click.echo(
        f"Cross-validated accuracy: {figures['accuracy']:.3f}. Always guessing the commonest class gives "
        f"{figures['majority']:.3f}.\n"
    )
    release.print_reading(classifier)
    click.echo("Wrote")
    print_table([(f"  {out / name}", use) for name, use in _PURPOSES.items() if (out / name).exists()])
    if missed and is_writer():
        raise NotMet(f"No classifier was written, because of {', '.join(missed)}.")


@click.command(short_help="Decide on rows with a fitted classifier.")
@fitted_folder_argument
@click.argument("table", type=EXISTING_TABLE)
@out_table_option
@reading_options
@plain_messages()
def predict(directory: Path, table: Path, out: Path, reading: ReadOptions) -> None:
    """Predict the class of each row of TABLE with the classifier that classify wrote to DIR.

    FILE gets the id, if classify had one, and the column "prediction", in the order of the rows.
    """
    if not is_writer():
        return
    folder = Folder(directory)
    recorded = folder.whole_verdict()
    if recorded.get("command") != "classify":
        raise ValueError(f"{directory} holds no {VERDICT} of classify. Give the folder that classify wrote.")
    if not recorded.get("met"):
        raise NotMet(f"The fit in {directory} did not meet its limits, so it left no classifier.")

    from .._classifier import FairClassifier
    from .._release.predictions import write_predictions
    from .._table.read import Table
    from .._verdict import LimitNotMetError
    from . import checks
    from .later import as_the_fit_read, later_faults_at_once
    from .record import print_dropped_rows

    checks.refuse_to_replace(out, [table, *folder.files])
    classifier = FairClassifier.load(directory / CLASSIFIER, on_unmet="raise")
    reading = as_the_fit_read(table, reading, recorded, classifier.fitted_.label_column)
    try:
        chunks = classifier._to_release(Table(table, reading), None)
    except LimitNotMetError as error:
        raise NotMet(f"{error} Nothing was written.") from error
    with later_faults_at_once(classifier.fitted_, chunks):
        rows = write_predictions(classifier._decisions(chunks), classifier.id_column, out)
    click.echo(f"Wrote {rows:,} rows to {out}.")
    print_dropped_rows(reading, has_ids=classifier.id_column is not None)
