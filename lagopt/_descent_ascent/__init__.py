"""Gradient descent-ascent on minibatches. `step.py` is the update, and `state.py` what goes on around it."""

from .solver import DescentAscent

__all__ = ["DescentAscent"]
