"""Gradient descent-ascent on minibatches."""

from .rules import AdaptivePI, AugmentedLagrangian, DualAscent, PIControl
from .solver import DescentAscent

__all__ = ["AdaptivePI", "AugmentedLagrangian", "DescentAscent", "DualAscent", "PIControl"]
