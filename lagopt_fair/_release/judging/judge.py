"""Which views of a file are judged, and how they share the risk of refusing a good one.

The ids and the order are first tested for telling anything at all. If they do not, they are left out, as
they would only blunt the probes. The views are then z alone, and z with every part that can add to it. A
small file shows nothing by itself, and says who is in it, so the people of other files are judged too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from lagopt import RandomStream
from lagopt.threads import one_thread

from ..._evidence.comparison import Comparison
from ..._evidence.dependence import has_runs, tells_of_groups
from ..._precision import for_training
from ..fitted import Fitted
from ..ledger.people import last_versions
from ..record import FileCheck, Part
from . import columns
from .checks import View, as_inputs, counted, probed
from .findings import MOST_PEOPLE, Findings

# 1 in 100 in all: trees for the order and the ids, runs in up to five orders, and the views.
_RISK_OF_TREES, _RISK_OF_RUNS, _RISK_OF_THE_VIEWS = 0.0005, 0.0002, 0.008
# z alone gets what the other views leave.
_RISK_OF_ALL_PARTS, _RISK_OF_ALL_FILES = 0.004, 0.001


@dataclass(frozen=True)
class Judgement:
    """If a check is over, `leaking` has the parts that are to blame."""

    checks: Sequence[FileCheck] = ()
    must_shuffle: bool = False
    leaking: Sequence[Part] = ()


@for_training()
@one_thread()
def judge(findings: Findings, limits: Sequence[Comparison], ids: Sequence[str]) -> Judgement:
    """`ids` are the columns that the recipient gets as they are. With any key, rows can be shuffled."""
    rows, has_keys = findings.file.rows, findings.has_keys
    if rows.empty or not (limits or has_keys):
        return Judgement()
    rows, z = findings.as_numbers(rows)
    people = columns.one_row_a_person(rows)
    alone, persons = _of_z(people, z), people["person"].to_numpy()
    order = _if_telling(alone, [columns.of_order(people, rows, z)])
    must_shuffle = order is not None and has_keys
    if not limits:
        return Judgement(must_shuffle=must_shuffle)

    more: dict[Part, NDArray[Any]] = {}
    if order is not None and not has_keys:
        more["the order of the rows"] = order
    if (of_ids := _if_telling(alone, [columns.of_ids(people, rows, z, name) for name in ids])) is not None:
        more["the ids"] = of_ids
    if len(rows) > len(people):
        more["a person's several rows"] = columns.of_several(rows.assign(entry=0), z, persons)
    if (history := findings.history.rows).groupby("person")["entry"].nunique().max() > 1:
        more["the earlier files"] = columns.of_several(*findings.as_numbers(history), persons)
    views = [(alone.beside(more), _RISK_OF_ALL_PARTS)] if more else []
    views += [(view, _RISK_OF_ALL_FILES) for view in (_of_known(findings), _of_latecomers(findings)) if view]

    def check(view: View, risk: float) -> list[FileCheck]:
        return list(probed(view, limits, risk / len(limits), findings.form))

    left = _RISK_OF_THE_VIEWS - sum(risk for _, risk in views)
    checks = (
        check(alone, left) if findings.form.is_random else list(counted(findings, limits, left / len(limits)))
    )
    if _is_over(checks):
        return Judgement(checks, must_shuffle, ["z"])
    for view, risk in views:
        checks += (found := check(view, risk))
        if _is_over(found):
            parts = [part for part in view.parts if part != "z"]
            if len(parts) > 1:
                parts = [each for each in parts if _is_over(check(view.only(each), risk))] or parts
            return Judgement(checks, must_shuffle, parts)
    return Judgement(checks, must_shuffle)


def on_every_row(fitted: Fitted, rows: pd.DataFrame) -> list[FileCheck]:
    """Levels alone, with all of a person's rows counted. `rows` have `person`, `group`, `label` and `z0`."""
    findings = Findings(fitted.task, fitted.form, has_keys=True)
    findings.count(rows.sort_values("person"))
    limits = [each.comparison(fitted.task, fitted.verdict[each.name]) for each in fitted.file_limits]
    limits = [each for each in limits if each.is_active]
    return list(counted(findings, limits, _RISK_OF_THE_VIEWS / max(len(limits), 1)))


def _of_z(people: pd.DataFrame, z: list[str]) -> View:
    return View(people, {"z": people[z].to_numpy()})


def _if_telling(view: View, parts: Sequence[columns.Ordered]) -> NDArray[Any] | None:
    if not parts:
        return None
    joined = np.column_stack([part.columns for part in parts])
    in_runs = any(has_runs(each, _RISK_OF_RUNS) for part in parts for each in part.sequences)
    return joined if in_runs or _tells(view, joined) else None


def _tells(view: View, more: NDArray[Any]) -> bool:
    with RandomStream(0, torch.device("cpu")):
        return tells_of_groups(view.sample(), as_inputs(more), _RISK_OF_TREES)


def _of_known(findings: Findings) -> View | None:
    """The people of earlier files, to judge which of them this file has and which it leaves out.

    A cohort is the people who first came in one file. Only cohorts with someone in this file count, since
    the owner cannot choose how the groups' shares differ between cohorts.
    """
    rows = findings.known.rows
    if rows.empty or not findings.has_keys:
        return None
    came_in = rows.groupby("person")["entry"].transform("min")
    rows = rows[came_in.isin(came_in[rows["is_present"]])]
    if rows["is_present"][rows["group"] >= 0].all():
        return None
    rows, z = findings.as_numbers(rows)
    people = columns.one_row_a_person(last_versions(rows))
    if people["is_present"].all():
        return None
    view, more = _of_z(people, z), dict[Part, NDArray[Any]]()
    if _tells(view, is_present := people[["is_present"]].to_numpy()):
        more["who is in the file"] = is_present
    if findings.adds_versions:
        more["the earlier files (with people who left)"] = columns.of_several(
            rows, z, people["person"].to_numpy()
        )
    return view.beside(more) if more else None


def _of_latecomers(findings: Findings) -> View | None:
    """None if they are all in this file, whose own views cover them."""
    rows = findings.latecomers.rows
    if rows.empty or not (findings.adds_people or (findings.adds_versions and not findings.has_keys)):
        return None
    if not findings.has_keys:  # Each row counts as another person.
        rows = rows[rows["entry"] > 0].assign(is_present=lambda each: each["entry"] == each["entry"].max())
        rows = rows.assign(person=np.arange(len(rows))).sample(min(len(rows), MOST_PEOPLE), random_state=0)
    if rows["is_present"][rows["group"] >= 0].all():
        return None
    rows, z = findings.as_numbers(rows)
    people = columns.one_row_a_person(last_versions(rows))
    if people["is_present"].all():
        return None
    several = columns.of_several(rows, z, people["person"].to_numpy())
    return _of_z(people, z).beside({"all later files": several})


def _is_over(checks: Sequence[FileCheck]) -> bool:
    return any(each.over for each in checks)
