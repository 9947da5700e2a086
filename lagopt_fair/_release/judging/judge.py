"""Which views of a file are judged, and how they share the risk of refusing a good one.

The ids and the order are first tested for telling anything at all. If they do not, they are left out, as
they would only blunt the probes. The views are then z alone, and z with every part that can add to it. A
small file shows nothing by itself, so the people of all files are judged together too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lagopt import RandomStream

from ..._evidence.comparison import Comparison
from ..._evidence.dependence import tells_of_groups
from ..._precision import for_training
from ..._table.ids import normalise_ids
from ..ledger.people import last_versions
from ..record import FileCheck, Part
from . import columns
from .checks import View, as_inputs, counted, probed
from .findings import Findings, People

# Two tests of whether a part tells, and the views: 1 in 100 in all. z alone gets what the other views leave.
_RISK_OF_A_PART, _RISK_OF_THE_VIEWS = 0.001, 0.008
_RISK_OF_ALL_PARTS, _RISK_OF_ALL_FILES = 0.004, 0.001


@dataclass(frozen=True)
class Judgement:
    """If a check is over, `leaking` has the parts that are to blame."""

    checks: Sequence[FileCheck] = ()
    must_shuffle: bool = False
    leaking: Sequence[Part] = ()


@for_training()
def judge(findings: Findings, limits: Sequence[Comparison], ids: Sequence[str], has_keys: bool) -> Judgement:
    """`ids` are the columns that the recipient gets as they are. With any key, rows can be shuffled."""
    rows, z = findings.file.rows, findings.z
    if rows.empty or not (limits or has_keys):
        return Judgement()
    people = columns.one_row_a_person(rows)
    alone = View(people, {"z": people[z].to_numpy()})
    persons, group = people["person"].to_numpy(), people["group"].to_numpy()
    order = columns.of_order(people["position"].to_numpy(np.int64), group)
    order_tells = _tells(alone, order)
    must_shuffle = order_tells and has_keys
    if not limits:
        return Judgement(must_shuffle=must_shuffle)

    more: dict[Part, NDArray[Any]] = {}
    if order_tells and not has_keys:
        more["the order of the rows"] = order
    if ids:
        of_ids = np.column_stack([columns.of_ids(normalise_ids(people[name]), group) for name in ids])
        more |= {"the ids": of_ids} if _tells(alone, of_ids) else {}
    if len(rows) > len(people):
        more["a person's several rows"] = columns.of_several(rows.assign(entry=0), z, persons)
    if (history := findings.history.rows).groupby("person")["entry"].nunique().max() > 1:
        more["the earlier files"] = columns.of_several(history, z, persons)

    views = [(alone.beside(more), _RISK_OF_ALL_PARTS)] if more else []
    if has_keys and findings.adds_versions:
        views += _of_all_files(findings.everyone, z, "the earlier files")
    if has_keys and findings.adds_people:
        views += _of_all_files(findings.latecomers, z, "all later files")

    def check(view: View, risk: float) -> list[FileCheck]:
        return list(probed(view, limits, risk / len(limits), findings.is_random))

    left = _RISK_OF_THE_VIEWS - sum(risk for _, risk in views)
    checks = check(alone, left) if findings.is_random else list(counted(findings, limits, left / len(limits)))
    if _is_over(checks):
        return Judgement(checks, must_shuffle, ["z"])
    for view, risk in views:
        checks += (found := check(view, risk))
        if _is_over(found):
            parts = [part for part in view.parts if part != "z"]
            if len(parts) > 1:
                parts = [
                    each for each in parts if _is_over(check(alone.beside({each: more[each]}), risk))
                ] or parts
            return Judgement(checks, must_shuffle, parts)
    return Judgement(checks, must_shuffle)


def _tells(view: View, more: NDArray[Any]) -> bool:
    with RandomStream(0, torch.device("cpu")):
        return tells_of_groups(view.sample(), as_inputs(more), _RISK_OF_A_PART)


def _of_all_files(sample: People, z: list[str], part: Part) -> list[tuple[View, float]]:
    """None if they are all in this file, whose own views cover them."""
    if not sample.has_absent or (people := columns.one_row_a_person(last_versions(sample.rows))).empty:
        return []
    several = columns.of_several(sample.rows, z, people["person"].to_numpy())
    return [(View(people, {"z": people[z].to_numpy(), part: several}), _RISK_OF_ALL_FILES)]


def _is_over(checks: Sequence[FileCheck]) -> bool:
    return any(each.over for each in checks)
