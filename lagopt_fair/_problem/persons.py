"""Noticing, in a fit with no id, that a column tells of persons with several rows.

A certificate would count those rows as independent, and its sealed rows would have copies in training.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._features.dates import looks_like_dates
from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.spelling import fold
from .config import Config

_NAMED_AS_PERSON = re.compile(
    r"(id|nbr|key|ssn|[\W_](no|nr|num|number|code)|email|phone"
    r"|person|patient|member|customer|client|user|subject|participant|respondent|employee|student)$"
)
_CODE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w-]+")  # Such as P0012, or a hash.
_FEWEST_VALUES = 20
_LEAST_REPEATS = 0.05  # Of the rows. Fewer hardly change a certificate.
_MOST_CHANGES = 0.1  # Of those by chance. A person's group may be mistyped, or they may pass an age.


def refuse_unnamed_persons(frame: pd.DataFrame, group: NDArray[Any], config: Config) -> None:
    """A column whose type is stated is a feature. To drop one does not make its rows independent."""
    features = {fold(str(name)) for name, kind in (config.types or {}).items() if kind != "drop"}
    for name, column in frame.items():
        if fold(str(name)) not in features and _may_be_id(column) and _keeps_groups(column, group):
            raise OptionError(
                f"Column {name!r} seems to tell persons apart: its values repeat, each within one group. A "
                "certificate would be wrong if it counted one person's rows as several people. Give ",
                Option("id_column", str(name)),
                ". If it is no id, state its type with ",
                Option("types"),
                ", or take it out of the table.",
            )


def _may_be_id(column: "pd.Series[Any]") -> bool:
    if _NAMED_AS_PERSON.search(fold(str(column.name))):
        return True
    firsts = column.iloc[:_FEWEST_VALUES].dropna()
    are_codes = len(firsts) and all(isinstance(each, str) and _CODE.fullmatch(each) for each in firsts)
    return bool(are_codes) and not looks_like_dates(Cells.read(firsts, str(column.name)))


def _keeps_groups(column: "pd.Series[Any]", group: NDArray[Any]) -> bool:
    """Whether a value's later rows have the group of its first, far beyond chance."""
    try:
        value = Cells.read(column, str(column.name)).without_markers().places
    except ValueError:  # It holds lists.
        return False
    value, group = value[value >= 0], group[value >= 0]
    first = np.unique(value, return_index=True)[1]
    repeats = len(value) - len(first)
    if len(first) < _FEWEST_VALUES or repeats < _LEAST_REPEATS * len(column):
        return False
    by_chance = repeats * (1 - ((np.bincount(group) / len(group)) ** 2).sum())
    return bool((group != group[first][value]).sum() + 1 < _MOST_CHANGES * by_chance)
