"""An augmented Lagrangian with a quasi-Newton inner solve, for deterministic problems.

Start with `outer_loop.py`. `algorithm.py` lists what differs between small and large problems.
"""

from .solver import QuasiNewton

__all__ = ["QuasiNewton"]
