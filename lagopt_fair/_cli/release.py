"""From a table to the files of a release. `fit` and `demo` both run this."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from lagopt import Processes
from lagopt.files import require_room

from .._estimator import FairEncoder, FairEstimator
from .._problem.config import Config
from .._problem.resuming import LEAST_ROOM
from .._release.files import DATA_SHEET, ENCODER, LEDGER, RELEASE, REPORT, VERDICT
from .._release.ledger.place import Ledger
from .._release.ledger.series import fingerprint
from .._release.report.page import report_page
from .._release.report.sheets import data_sheet
from .._release.report.wording import (
    BARE,
    KINDS,
    KINDS_FOR_CLASSIFIER,
    is_bare,
    is_over_on_training_rows,
    limit_text,
    outcome,
    reached,
    small_groups_note,
    training_rows_note,
)
from .._release.writer import Handover, Written, write_release
from .._table.options import ReadOptions
from .._table.sample import TableSample
from .._verdict import nothing_message
from .console import NotMet, is_writer, print_table
from .folder import VERDICT_FORMAT, Folder
from .record import print_record
from .strict_json import write_json

_LEAST_BYTES_A_ROW = 64  # Of the release, its two private copies and the ledger's entry.
_PURPOSES = {
    RELEASE: "hand this out",
    DATA_SHEET: "and this: what z is, and how to use it",
    REPORT: "the verdict, for people",
    VERDICT: "the verdict, for programs",
    ENCODER: "private: it holds the secret keys",
    LEDGER: "private: what has been handed out; keep it beside the encoder",
}


def fit_and_publish(
    encoder: FairEncoder, sample: TableSample, folder: Folder, notes: Mapping[str, Any]
) -> Written | None:
    """Write the verdict and the report, and only if every limit is met, the release and the encoder."""
    if encoder.checkpoint is not None:
        refuse_full(Path(encoder.checkpoint))
    refuse_full(folder.path, sample.n_rows * _LEAST_BYTES_A_ROW)
    # A fit that misses a limit is kept for its report. The stored encoder gets the safe setting back.
    encoder.set_params(on_unmet="warn").fit(sample).set_params(on_unmet="raise")
    with Processes().together():
        return _publish(encoder, sample, folder, notes) if is_writer() else None


def refuse_full(folder: Path, more_bytes: int = 0) -> None:
    """Before training. The size of z is not known yet, so this asks for the least that could do."""
    with Processes().together():
        if is_writer():
            require_room(folder, LEAST_ROOM + more_bytes)


def _publish(
    encoder: FairEncoder, sample: TableSample, folder: Folder, notes: Mapping[str, Any]
) -> Written | None:
    fitted, written = encoder.fitted_, None
    folder.check()  # Once more, before the ledger hears of a release that could not be put in place.
    with folder.publishing() as partial:
        if not unmet(encoder):
            # The ledger gets the release only after all else is written.
            encoder.ledger_.expected = [fingerprint(fitted.key)]
            encoder.save(partial / ENCODER)
            (partial / DATA_SHEET).write_text(data_sheet(fitted), encoding="utf-8")
            how = Handover(notes.get("row_id"), notes.get("pseudonyms", False))
            written = write_release(fitted, sample, partial / RELEASE, Ledger(folder.path / LEDGER), how)
        record = written.record if written else None
        page = report_page(fitted, Config.of(encoder.get_params()), sample, record)
        (partial / REPORT).write_text(page, encoding="utf-8")
        of_file = {"release": record and dataclasses.asdict(record)}
        write_json({**verdict_record(encoder), **notes, **of_file}, partial / VERDICT)
    return written


def unmet(encoder: FairEstimator) -> list[str]:
    return [name for name, each in encoder.verdict_.items() if not each.met]


def print_verdict(encoder: FairEstimator) -> None:
    decides = not isinstance(encoder, FairEncoder)  # A classifier's user has no z.
    rows = [
        (name, limit_text(each), reached(each), each.kind, outcome(each, decides=decides))
        for name, each in encoder.verdict_.items()
    ]
    print_table([("limit", "must be", "reached", "kind", "verdict"), *rows])
    kinds = {each.kind for each in encoder.verdict_.values()}
    meanings = KINDS_FOR_CLASSIFIER if decides else KINDS
    print_table([(f"{kind}:", meaning) for kind, meaning in meanings.items() if kind in kinds])
    for name, each in encoder.verdict_.items():
        if note := small_groups_note(each):
            click.echo(f"{name}: {note}\n")
        if each.met and is_bare(each):
            click.echo(f"{name}: {BARE}\n")
        if each.met and is_over_on_training_rows(each):
            click.echo(f"{name}: {training_rows_note(each)}\n")


def conclude(encoder: FairEncoder, folder: Folder, written: Written | None, reading: ReadOptions) -> None:
    """List the files, and end with status 3 if there is no release."""
    print_reading(encoder)
    if written is not None:
        print_record(written, reading)
        if changes := encoder.fitted_.form.summary().changes:
            share = sum(each.share for each in changes) / len(changes)
            click.echo(
                f"{share:.1%} of the cells were changed. This is not anonymisation: the others are real."
            )
        click.echo("No limit covers a vendor who joins other data, and z is not anonymous. See the report.\n")
    click.echo("Wrote")
    names = [name for name in _PURPOSES if written is not None or name in (REPORT, VERDICT)]
    print_table([(f"  {folder.path / name}", _PURPOSES[name]) for name in names])
    if (missed := unmet(encoder)) and is_writer():
        if any(each.carries_nothing for each in encoder.verdict_.values()):
            raise NotMet(f"No release was written. {nothing_message(encoder.verdict_)}")
        raise NotMet(f"No release was written, because of {', '.join(missed)}.")


def print_reading(encoder: FairEstimator) -> None:
    """The choices that were made for the user, who may not open the report."""
    counts = encoder.columns_["type"].value_counts()
    types = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    click.echo(f"Column types: {types}. --type changes one.")
    task, rows = encoder.fitted_.task, map(sum, zip(*encoder.fitted_.group_rows.values(), strict=True))
    if task.groups.continuous is None:
        click.echo(f"Groups: {_with_counts(task.groups.names, rows)}.")
    if (label := task.label) is not None and not label.means:
        click.echo(
            f"Classes, in the training rows: {_with_counts(label.classes, task.counts.sum(0).tolist())}."
        )
        click.echo(f"The positive class is {label.classes[label.positive]!r}, and --positive changes it.")
    click.echo()


def _with_counts(names: Iterable[str], counts: Iterable[float]) -> str:
    return "; ".join(f"{name} ({count:,.0f})" for name, count in zip(names, counts, strict=True))


def verdict_record(encoder: FairEstimator) -> dict[str, Any]:
    fitted = encoder.fitted_
    label = fitted.task.label
    return {
        "lagopt_verdict": VERDICT_FORMAT,
        "met": not unmet(encoder),
        "limits": {name: dataclasses.asdict(each) for name, each in fitted.verdict.items()},
        "rows": fitted.rows,
        "has_repeated_ids": fitted.persons < sum(map(sum, fitted.group_rows.values())),
        "groups": {
            name: {part.replace(" ", "_"): counts[index] for part, counts in fitted.group_rows.items()}
            for index, name in enumerate(fitted.task.groups.names)
        },
        "positive": None if label is None or label.means else label.classes[label.positive],
        "form": fitted.form.name,
        "components": len(fitted.form.columns),
        **fitted.form.summary().record,
        **(fitted.reading or {}),
        "seed": encoder.random_state,
        "version": version("lagopt"),
    }
