"""Terms with kinks, such as abs, max and norms: the method of multipliers, applied to the kinks too."""

from .concave import ConcaveKinks
from .lookout import Lookout
from .loop import KinkLoop

__all__ = ["ConcaveKinks", "KinkLoop", "Lookout"]
