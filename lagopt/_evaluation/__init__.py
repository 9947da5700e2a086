"""The frozen model on all rows of some data, which is what "met" rests on."""

from .all_rows import on_all_rows
from .hidden import watched
from .intervals import CONFIDENCE, Intervals, checked_confidence
from .outputs import Outputs

__all__ = ["CONFIDENCE", "Intervals", "Outputs", "checked_confidence", "on_all_rows", "watched"]
