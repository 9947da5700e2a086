"""The two short pages: the record of one file, and the data sheet for its recipient."""

from ..fitted import Fitted
from ..record import FileRecord
from . import wording
from .render import render


def record_page(fitted: Fitted, record: FileRecord) -> str:
    """For the owner of the table. It names the input and counts the groups, so it is not handed out."""
    return render(
        "record.html", record=record, verdicts=fitted.verdict, z=fitted.form.summary().z, seen=fitted.rows
    )


def data_sheet(fitted: Fitted) -> str:
    """For the recipient. The template is given only what the recipient may know."""
    limits = {name: each for name, each in fitted.verdict.items() if not wording.is_off(each)}
    groups, label = fitted.task.groups, fitted.task.label
    return render(
        "data_sheet.html",
        z=fitted.form.summary().z,
        form=fitted.form.name,
        columns=fitted.form.columns,
        has_ids=fitted.id_column is not None,
        sensitive=groups.columns,
        has_label=label is not None,
        limits=[
            (name, wording.promise(name, each, groups.columns), each.kind, each.confidence, each.met)
            for name, each in limits.items()
        ],
        omits_small_groups=any(each.pooled or each.measured for each in limits.values()),
    )
