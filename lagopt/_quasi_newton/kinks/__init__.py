"""Terms with kinks, such as abs, max and norms: the method of multipliers, applied to the kinks too."""

from .envelopes import Envelopes
from .loop import KinkLoop

__all__ = ["Envelopes", "KinkLoop"]
