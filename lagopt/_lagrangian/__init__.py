"""The multiplier half of a step: the Lagrangian, its multipliers' update rules, and the adversaries."""

from .adversaries import Adversaries
from .lagrangian import Lagrangian, StepPlan
from .readings import Reading, read_batch
from .rules import AdaptivePI, AugmentedLagrangian, DualAscent, PIControl, Rule

__all__ = [
    "AdaptivePI",
    "Adversaries",
    "AugmentedLagrangian",
    "DualAscent",
    "Lagrangian",
    "PIControl",
    "Reading",
    "Rule",
    "StepPlan",
    "read_batch",
]
