"""Limits in a training loop that the user owns. Start with `lagrangian.py`."""

from .lagrangian import Lagrangian

__all__ = ["Lagrangian"]
