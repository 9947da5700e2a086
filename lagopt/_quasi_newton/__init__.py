"""An augmented Lagrangian with a quasi-Newton inner solve, for deterministic problems."""

from .search import QuasiNewton

__all__ = ["QuasiNewton"]
