"""A class that only sealed rows have must not shape the encoder, as it would through the networks' sizes."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..._features.task import Rows, Task
from ..._problem.spec import ProblemSpec
from ..._terms.adversary import GroupLimit
from ..._terms.gap import gaps_among


def without_sealed_classes(spec: ProblemSpec) -> ProblemSpec:
    """The spec with the classes of the unsealed rows alone."""
    label, limits = spec.task.label, spec.terms.limits
    if label is None or not gaps_among(limits):
        return spec
    unsealed = Rows.joined([spec.training, spec.held_out]).label
    assert unsealed is not None
    kept = unsealed.unique().tolist()
    # A limit within a missing class has to find it empty, and fail.
    is_compared = any(gap.given == "label" for gap in gaps_among(limits)) or (
        label.positive not in kept
        and any(isinstance(each, GroupLimit) and each.given == "positive" for each in limits)
    )
    if is_compared or not 2 <= len(kept) < len(label.classes):
        return spec
    task = with_classes(spec.task, [label.classes[each] for each in kept])
    return replace(
        spec,
        training=recoded(spec.training, task),
        held_out=recoded(spec.held_out, task),
        label_values=spec.label_values[kept],
        sealed_counts=spec.sealed_counts[:, kept],
        table_counts=spec.table_counts[:, kept],
    )


def with_classes(task: Task, classes: Sequence[str]) -> Task:
    """If the positive class is not among them, the rarest takes its place."""
    label = task.needed_label("label")
    kept = [label.classes.index(each) for each in classes]
    counts = task.counts[:, kept]
    positive = kept.index(label.positive) if label.positive in kept else int(counts.sum(0).argmin())
    return Task(task.schema, task.groups, replace(label, classes=tuple(classes), positive=positive), counts)


def recoded(rows: Rows, task: Task) -> Rows:
    """The rows for a task `with_classes`. Any other class becomes -1, which is never the positive one."""
    if rows.label is None or task.label is None or task is rows.task:
        return rows
    classes = task.label.classes
    codes = [
        classes.index(each) if each in classes else -1 for each in rows.task.needed_label("label").classes
    ]
    return replace(rows, label=torch.tensor(codes, device=rows.label.device)[rows.label], task=task)
