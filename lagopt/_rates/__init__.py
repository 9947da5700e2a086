"""Rates: what they count, how they are trained, and their bounds. `lagopt.rates` is the public face."""

from .judging import admitted, estimate_of, require_rows, summary_of, widening_of
from .pieces import Pieces, in_pieces
from .rate import Cells, Rate
from .totals import Totals, merged, totals_of

__all__ = [
    "Cells",
    "Pieces",
    "Rate",
    "Totals",
    "admitted",
    "estimate_of",
    "in_pieces",
    "merged",
    "require_rows",
    "summary_of",
    "totals_of",
    "widening_of",
]
