"""A limit for each training row. To a solver it is one scalar constraint: that on the worst row."""

from .constraint import for_each_row
from .row_limits import RowLimits, with_stand_ins

__all__ = ["RowLimits", "for_each_row", "with_stand_ins"]
