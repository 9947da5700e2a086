"""From a table's cells to small integer codes: the features, the groups and the label."""

from lagopt_fair._features._attribute import STEPS_BETWEEN_KNOTS
from lagopt_fair._features._columns import TableWarning
from lagopt_fair._features._frame import as_frame, find_columns, holds, normalise_ids
from lagopt_fair._features._groups import MOST_WITNESSES, Groups, witnesses
from lagopt_fair._features._label import Label
from lagopt_fair._features._schema import Codes, Schema

__all__ = [
    "MOST_WITNESSES",
    "STEPS_BETWEEN_KNOTS",
    "Codes",
    "Groups",
    "Label",
    "Schema",
    "TableWarning",
    "as_frame",
    "find_columns",
    "holds",
    "normalise_ids",
    "witnesses",
]
