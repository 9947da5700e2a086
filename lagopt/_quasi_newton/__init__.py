"""Sequential quadratic programming, backed by an augmented Lagrangian, for deterministic problems.

Start with `smooth_loop.py`. `algorithm.py` lists what differs between small and large problems.
"""

from .solver import QuasiNewton

__all__ = ["QuasiNewton"]
