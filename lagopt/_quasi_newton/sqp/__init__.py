"""Sequential quadratic programming. Start with `loop.py`.

Its arithmetic is in NumPy, whose calls on short vectors take a fraction of the time of torch's.
"""

from .hessian import constant_hessian
from .loop import SQP

__all__ = ["SQP", "constant_hessian"]
