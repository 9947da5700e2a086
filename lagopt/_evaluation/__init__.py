"""The frozen model on all rows of some data, which is what "met" rests on."""

from .all_rows import on_all_rows
from .hidden import watched
from .outputs import Outputs

__all__ = ["Outputs", "on_all_rows", "watched"]
