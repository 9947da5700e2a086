"""From a table's cells to small integer codes: the features, the groups and the label."""

from .attribute import STEPS_BETWEEN_KNOTS
from .columns import TableWarning
from .frame import as_frame, find_columns, holds, normalise_ids
from .groups import MOST_WITNESSES, Groups, witnesses
from .label import Label
from .schema import Codes, Schema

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
