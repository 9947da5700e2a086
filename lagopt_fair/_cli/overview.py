"""What `inspect` prints."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import pandas as pd

from .._features.groups import Groups
from .._features.label import Label, is_number
from .._problem.faults import Fault
from .._problem.validation import Validation, known_rows
from .._table.cells import Cells
from .console import print_table

if TYPE_CHECKING:
    from .._supported import Supported

_FEW_VALUES, _LONGEST_VALUE = 10, 30


def print_overview(validation: Validation, faults: Sequence[Fault]) -> None:
    if (sample := validation.sample) is None:
        return
    request, known = validation.request, known_rows(sample)
    columns = [known.frame[name] for name in known.frame.columns]
    columns += [] if known.labels is None else [known.labels]
    lines = [f"{request.X.path} has {sample.n_rows:,} rows and {len(columns):,} columns."]
    if not sample.is_whole:
        lines.append(f"The counts are of a sample of {len(known):,} rows, in which no group is missing.")
    if any(fault.remedy for fault in faults):
        lines.append("It is shown as it is read with the remedies below.")
    click.echo(" ".join(lines) + "\n")
    mended = [option for fault in faults if fault.remedy for option in fault.remedy.options]
    unread = [option.column for option in mended if option.name == "drop"]
    rows = [_column_row(validation, column, column.name in unread) for column in columns]
    print_table([("column", "type", "treatment", "missing", "values"), *rows])
    with suppress(ValueError):  # It is among the faults.
        if known.sensitive is not None:
            _print_groups(validation, known.sensitive)
    with suppress(ValueError):
        if known.labels is not None:
            _print_classes(known.labels, request.positive)


def print_limits(limits: Sequence[Supported], confidence: float) -> None:
    if not limits:
        return
    rows = [
        (each.name, "-" if each.levels is None else f"{each.levels:g}", _gaussian(each)) for each in limits
    ]
    click.echo(
        f"About the tightest limits that these rows can certify, each alone, at confidence {confidence:g}:\n"
    )
    print_table([("limit", "levels (--objective label, or classify)", "Gaussian z"), *rows])
    click.echo("They follow from the groups' sizes. Only a fit shows how useful z is under such a limit.")
    click.echo("A classifier needs a looser parity_ratio than this, the more so the rarer one class is.\n")


def _gaussian(limit: Supported) -> str:
    if limit.gaussian is None:
        return "audited, so any limit may be tried" if "leakage" in limit.name else "-"
    return f"{limit.gaussian.workable:g} (refused up to {limit.gaussian.refused:.3g})"


def _column_row(validation: Validation, column: pd.Series[Any], is_unread: bool) -> tuple[str, ...]:
    name, request = str(column.name), validation.request
    coding = validation.columns.get(name)
    if is_unread or isinstance(coding, ValueError):
        kind, treatment = "unreadable", "see the problems"
    elif coding is not None:
        kind, treatment = coding.describe()
    elif name in request.sensitive:
        kind, treatment = "sensitive", "kept whole" if name == request.continuous else "makes the groups"
    else:
        roles = {request.y: ("label", "the outcome"), request.id_column: ("id", "tells persons apart")}
        kind, treatment = roles.get(name, ("?", "see the problems"))
    try:
        cells = Cells.read(column, name)
    except ValueError:  # Lists, which have no values to count.
        return _printable(name), kind, treatment, _share(int(column.isna().sum()), len(column)), ""
    cells = cells.without_markers() if kind in ("number", "date") else cells.without_markers_if_numeric()
    return _printable(name), kind, treatment, _share(cells.n_missing, len(column)), _values(cells)


def _values(cells: Cells) -> str:
    if len(cells) > _FEW_VALUES:
        return f"{len(cells):,} different"
    texts = (_printable(cells.shown(index)) for index in range(len(cells)))
    short = (text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..." for text in texts)
    return "; ".join(f"{text} ({count:,})" for text, count in zip(short, cells.counts, strict=True))


def _print_groups(validation: Validation, sensitive: pd.DataFrame) -> None:
    request = validation.request
    groups = Groups.learn(sensitive, request.cuts, True, request.continuous, any_size=True)
    _print_counts("group", groups.names, groups.encode(sensitive))


def _print_classes(labels: pd.Series[Any], positive: object) -> None:
    if positive is None and is_number(labels):
        click.echo("The label is a number, which only levels can take.\n")
        return
    label = Label.learn(labels, positive)
    names = [name + " (positive)" * (index == label.positive) for index, name in enumerate(label.classes)]
    _print_counts("class", names, label.encode(labels))


def _print_counts(title: str, names: Sequence[str], of_row: Any) -> None:
    counts = np.bincount(of_row, minlength=len(names)).tolist()
    rows = [
        (_printable(name), f"{count:,}", _share(count, len(of_row)))
        for name, count in zip(names, counts, strict=True)
    ]
    print_table([(title, "rows", "share"), *rows])


def _share(count: int, rows: int) -> str:
    return "0" if not count else "<0.1%" if count < rows / 1000 else f"{count / rows:.1%}"


def _printable(text: str) -> str:
    """A table's text must not steer the terminal."""
    return text if text.isprintable() else repr(text)
