"""From a table's cells to small integer codes: the features, the groups and the label."""

from .alignment import aligned
from .attribute import STEPS_BETWEEN_KNOTS
from .cells import text_of
from .columns import TableWarning
from .drift import Drift
from .frame import as_frame, find_columns, holds
from .groups import MOST_WITNESSES, Groups, witnesses
from .ids import normalise_ids, without_dictionary
from .label import Label
from .schema import MAX_COLUMNS, Codes, Schema

__all__ = [
    "MAX_COLUMNS",
    "MOST_WITNESSES",
    "STEPS_BETWEEN_KNOTS",
    "Codes",
    "Drift",
    "Groups",
    "Label",
    "Schema",
    "TableWarning",
    "aligned",
    "as_frame",
    "find_columns",
    "holds",
    "normalise_ids",
    "text_of",
    "without_dictionary",
    "witnesses",
]
