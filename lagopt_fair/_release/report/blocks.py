"""The report's blocks: one for each sensitive column, and one for each intersection that a limit is about."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._table.frame import find_columns
from ..._terms.adversary import GroupLimit
from ..._terms.gap import ParityRatio
from ..fitted import Fitted
from .comparison import Curves, Fairness
from .wording import is_off


class Block(NamedTuple):
    """The groups of some sensitive columns.

    Attributes:
        limits: The names of the limits that are about just these groups.
        finer_limits: Those about intersections of these columns with others.
        rows: Of each group, in all that the fit used.
        fairness: None with no label.
    """

    columns: tuple[str, ...]
    names: tuple[str, ...]
    rows: list[int]
    limits: list[str]
    finer_limits: list[str]
    has_ratio_limit: bool
    fairness: Fairness | None


def blocks(fitted: Fitted, terms: Mapping[str, object], curves: Curves | None) -> list[Block]:
    """A column with no limit has a block too, as the reader should see that it has none."""
    groups = fitted.task.groups
    about = {
        name: _columns_of(term, groups.columns)
        for name, verdict in fitted.verdict.items()
        if isinstance(term := terms.get(name), GroupLimit) and not is_off(verdict)
    }
    varied = [
        (name,) for at, name in enumerate(groups.columns) if len({each[at] for each in groups.levels}) > 1
    ]
    rows = np.sum(list(fitted.group_rows.values()), axis=0)
    found = []
    for columns in dict.fromkeys([*varied, *sorted(about.values(), key=len)]):
        merged, coarser = groups.project(columns)
        found.append(
            Block(
                columns,
                tuple(" · ".join(values) for values in merged.members),
                np.bincount(coarser, rows).astype(int).tolist(),
                [name for name, each in about.items() if each == columns],
                [name for name, each in about.items() if set(each) > set(columns)],
                any(
                    isinstance(terms[name], ParityRatio) for name in about if set(about[name]) >= set(columns)
                ),
                None if curves is None else curves.fairness(coarser),
            )
        )
    return found


def _columns_of(term: GroupLimit, sensitive: tuple[str, ...]) -> tuple[str, ...]:
    """In the table's own spelling and order."""
    chosen = find_columns(pd.DataFrame(columns=list(sensitive)), term.of or sensitive)
    return tuple(name for name in sensitive if name in chosen)
