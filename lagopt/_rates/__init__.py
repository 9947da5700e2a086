"""Rates: what they count, how they are trained, and their bounds. `lagopt.rates` is the public face."""

from .pieces import Pieces, in_pieces
from .rate import Cells, Rate
from .totals import Totals, merged

__all__ = ["Cells", "Pieces", "Rate", "Totals", "in_pieces", "merged"]
