"""The two short pages: the record of one file, and the data sheet for its recipient."""

from ..._features.label import Label
from ..fitted import Fitted
from ..record import FileRecord
from . import wording
from .render import render


def record_page(fitted: Fitted, record: FileRecord) -> str:
    """For the owner of the table. It names the input and counts the groups, so it is not handed out."""
    return render(
        "record.html",
        record=record,
        verdicts=fitted.verdict,
        z=fitted.form.summary().z,
        fitted_rows=fitted.rows,
    )


def data_sheet(fitted: Fitted) -> str:
    """For the recipient. The template is given only what the recipient may know."""
    verdicts = {name: each for name, each in fitted.verdict.items() if not wording.is_off(each)}
    groups, label = fitted.task.groups, fitted.task.label
    limits = [
        (name, wording.promise(name, each, groups.columns), each.kind, each.confidence, each.met)
        for name, each in verdicts.items()
    ]
    return render(
        "data_sheet.html",
        z=fitted.form.summary().z,
        form=fitted.form.name,
        columns=fitted.form.columns,
        has_ids=fitted.id_column is not None,
        sensitive=groups.columns,
        higher_level=_higher_level(label, fitted.label_column or "the outcome"),
        limits=limits,
        has_nats=any(" nats " in promise for _, promise, *_ in limits),
        omits_small_groups=any(each.pooled or each.measured for each in verdicts.values()),
    )


def _higher_level(label: Label | None, name: str) -> str | None:
    """What a higher level means, if levels have an order. It follows the second class, positive or not."""
    if label is not None and label.edges:
        return f"a higher expected value of {name}"
    if label is not None and len(label.classes) == 2:
        return f"that {name} is likelier to be “{label.classes[1]}”"
    return None
