"""How much each column moved, and in which group."""

import numpy as np

from ..._evidence.histograms import Array
from ..._features.task import Rows
from ..form import ColumnChange
from .mover import Mover, differ
from .values import DAY


def changes_of(mover: Mover, before: Array, after: Array, rows: Rows) -> list[ColumnChange]:
    group, n_groups = rows.group.cpu().numpy(), len(rows.task.groups)
    sizes, derived = (
        np.bincount(group, minlength=n_groups).clip(min=1),
        {each.column for each in mover.relations},
    )

    def by_group(values: Array) -> list[float]:
        return list(map(float, np.bincount(group, values, n_groups) / sizes))

    changes = []
    for place, own_type in enumerate(mover.types.types):
        column, changed = own_type.column, differ(before[:, place], after[:, place])
        shifts = None
        if own_type.is_number:
            with np.errstate(all="ignore"):
                moves = (after[:, place] - before[:, place]) / (DAY if own_type.is_date else 1)
            shifts = by_group(np.where(np.isfinite(moves), moves, 0.0))
        treatments = {
            "fixed": mover.fixed,
            "derived": derived,
            "redrawn": mover.redrawn,
            "moved": mover.donors,
        }
        treatment = next((name for name, places in treatments.items() if place in places), "copied")
        changes.append(
            ColumnChange(
                column.name, treatment, float(changed.mean()), by_group(changed), shifts, own_type.is_date
            )
        )
    return changes
