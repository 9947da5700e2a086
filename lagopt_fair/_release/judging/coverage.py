"""Which limits a file can be judged by, with a note for all that it cannot."""

from typing import NamedTuple

import numpy as np

from ..._evidence.comparison import Comparison
from ..._evidence.excess import least_gap
from ..._table.spelling import listed
from ..fitted import Fitted
from .findings import Findings

# The total variation between two mixes of groups that is worth a note, and the risk of a needless one.
_UNLIKE, _RISK = 0.2, 0.001


class Coverage(NamedTuple):
    limits: list[Comparison]
    groups: dict[str, int]
    notes: list[str]


def coverage(fitted: Fitted, findings: Findings) -> Coverage:
    groups, rows = fitted.task.groups, findings.counts.sum(-1).astype(int)
    by_group = {name: int(count) for name, count in zip(groups.names, rows.sum(1), strict=False) if count}
    if not by_group:
        note = (
            f"This file was not judged: the table has no values of {listed(groups.columns)} to judge it by. "
            "z, the ids and the order of the rows may each be over a limit."
        )
        return Coverage([], {}, [note])
    notes = []
    if unknown := rows[-1].sum():
        notes.append(
            f"{unknown:,} of the {rows.sum():,} rows were not judged: their group is missing, or is not one "
            "of the fit's."
        )
    mixes = np.array([[rows[:-1].sum(1), np.sum(list(fitted.group_rows.values()), axis=0)]], dtype=float)
    if least_gap(mixes, _RISK) > _UNLIKE:
        notes.append(
            "The groups have other shares here than in the fit. So being in this file hints at a "
            "person's group, which is not judged for people who are new to the recipient."
        )
    limits = []
    for each in fitted.file_limits:
        limit = each.comparison(fitted.task, fitted.verdict[each.name])
        if not limit.is_active:
            continue
        if each.given != "nothing" and not rows[:-1, :-1].any():
            notes.append(f"{each.name} was not judged: it needs the label, which the table does not have.")
        else:
            limits.append(limit)
    listed_limits = {each.name for each in fitted.file_limits}
    notes += [
        f"{name} was not judged: a file is judged only by lagopt's own gaps, ratios and leakages."
        for name, verdict in fitted.verdict.items()
        if verdict.kind != "measured" and name not in listed_limits
    ]
    return Coverage(limits, by_group, notes)
