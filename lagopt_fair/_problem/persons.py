"""Noticing persons with several rows whom no id tells apart.

A certificate would count those rows as independent, and its sealed rows would have copies in training.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._features.dates import looks_like_dates
from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.sample import TableSample
from .._table.spelling import fold
from .config import Config

_NAMED_AS_PERSON = re.compile(
    r"^id[\W_]|(id|nbr|nr|number|key|ssn|mrn|[\W_](no|num|code)|email|phone|account|applicant|borrower"
    r"|candidate|person|patient|member|customer|client|user|subject|participant|respondent|employee|student"
    r"|worker)$"
)
_CODE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w-]+")  # Such as P0012, or a hash.
_FEWEST_VALUES = 20
_FEWEST_PLAIN_VALUES = 100  # An age has fewer, and may settle both the group and other columns.
_LEAST_REPEATS = 0.05  # Of the rows. Fewer hardly change a certificate.
# Of the changes that chance would give. A person's group may be mistyped, or they may pass an age.
_MOST_GROUP_CHANGES, _MOST_CELL_CHANGES = 0.1, 0.5
_WHY = "A certificate would be wrong if it counted one person's rows as several people."


def refuse_unnamed_persons(
    sample: TableSample, person: NDArray[Any], group: NDArray[Any], config: Config
) -> None:
    """One row stands for each stated `person`, as the id may be that of an application or a visit."""
    kept, rows = sample.kept, np.unique(person, return_index=True)[1]
    assert kept.sensitive is not None
    frame = kept.frame.drop(columns=kept.sensitive.columns, errors="ignore")
    if len(rows) < len(frame):
        frame = frame.iloc[rows]
    group = group[rows]
    columns, index = [column for _, column in frame.items()], _index_of(sample, kept.positions[rows])
    # A column whose type is stated is a feature. To drop one does not make its rows independent.
    features = {fold(str(name)) for name, kind in (config.types or {}).items() if kind != "drop"}
    for column in columns:
        if fold(str(column.name)) not in features and _is_id(column, group):
            raise _id_error(str(column.name), config.id_column)
    for level in index:
        if _is_id(level, group):
            raise _index_error()
    if config.id_column is None:
        for column in [*columns, *index]:
            if _marks_copies(column, group, columns):
                is_index = any(column is level for level in index)
                raise _index_error() if is_index else _copies_error(column.name)


def _index_of(sample: TableSample, positions: NDArray[Any]) -> list["pd.Series[Any]"]:
    X = sample.table.X
    if not isinstance(X, pd.DataFrame) or isinstance(X.index, pd.RangeIndex):
        return []
    return [pd.Series(X.index.get_level_values(at)[positions]) for at in range(X.index.nlevels)]


def _is_id(column: "pd.Series[Any]", group: NDArray[Any]) -> bool:
    if not _may_be_id(column):
        return False
    try:
        value = Cells.read(column, str(column.name)).without_markers().places
    except ValueError:  # It holds lists.
        return False
    return _keeps_groups(value, group, _FEWEST_VALUES)


def _may_be_id(column: "pd.Series[Any]") -> bool:
    if _NAMED_AS_PERSON.search(fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name)))):
        return True
    firsts = column.iloc[:_FEWEST_VALUES].dropna()
    are_codes = len(firsts) and all(isinstance(each, str) and _CODE.fullmatch(each) for each in firsts)
    return bool(are_codes) and not looks_like_dates(Cells.read(firsts, str(column.name)))


def _marks_copies(column: "pd.Series[Any]", group: NDArray[Any], columns: Sequence["pd.Series[Any]"]) -> bool:
    """A first name or a sampling weight may keep to one group too, but its rows differ in most else."""
    value = _codes(column)
    if not _keeps_groups(value, group, _FEWEST_PLAIN_VALUES):
        return False
    others = [_codes(each) + 1 for each in columns if each is not column]
    return _are_kept(value, others, _MOST_CELL_CHANGES)


def _codes(column: "pd.Series[Any]") -> NDArray[Any]:
    try:
        return pd.factorize(column)[0]
    except (TypeError, NotImplementedError):  # It holds lists.
        return np.full(len(column), -1)


def _keeps_groups(value: NDArray[Any], group: NDArray[Any], fewest_values: int) -> bool:
    """`value` numbers a column's values from 0, and is -1 for a missing cell."""
    n_values = int(value.max()) + 1
    if n_values < fewest_values or (value >= 0).sum() - n_values < _LEAST_REPEATS * len(value):
        return False
    return _are_kept(value, [group], _MOST_GROUP_CHANGES)


def _are_kept(value: NDArray[Any], columns: Sequence[NDArray[Any]], most_changes: float) -> bool:
    """Whether a value's later rows have the cells of its first, far beyond chance."""
    rows = np.flatnonzero(value >= 0)
    firsts = rows[np.unique(value[rows], return_index=True)[1]]
    changes = sum((each[rows] != each[firsts][value[rows]]).sum() for each in columns)
    by_chance = sum(1 - ((np.bincount(each[rows]) / len(rows)) ** 2).sum() for each in columns)
    return bool(changes + 1 < most_changes * by_chance * (len(rows) - len(firsts)))


def _id_error(name: str, stated: str | None) -> OptionError:
    in_place: list[str | Option] = []
    if stated is not None:
        in_place = [f" in place of {stated!r}, which a release can keep with ", Option("row_id")]
    return OptionError(
        f"Column {name!r} seems to tell persons apart: its values repeat, each within one group. {_WHY} "
        "Give ",
        Option("id_column", name),
        *in_place,
        ". If it is no id, state its type with ",
        Option("types"),
        ", or take it out of the table.",
    )


def _index_error() -> OptionError:
    return OptionError(
        "The index of X seems to tell persons apart: its values repeat, each within one group, as after "
        f"oversampling or with several rows a person. {_WHY} Fit on the rows before any oversampling. Or "
        "make the index a column with X.reset_index(), and name it with ",
        Option("id_column"),
        ". If it is no id, leave it out with X.reset_index(drop=True).",
    )


def _copies_error(name: object) -> OptionError:
    return OptionError(
        f"Rows with the same {name!r} have the same group and mostly the same cells, as after oversampling "
        f"or with several rows a person. {_WHY} Fit on the rows before any oversampling. Or name a column "
        "that tells persons apart with ",
        Option("id_column"),
        "; if each row is another person, their numbers will do.",
    )
