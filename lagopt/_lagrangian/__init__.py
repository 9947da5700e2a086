"""The multiplier half of a step: the Lagrangian, its multipliers' update rules, and the adversaries."""

from .adversaries import Adversaries
from .batch_bias import BatchBias
from .readings import Reading, read_batch, read_without_waiting, rows_of
from .rules import AdaptivePI, AugmentedLagrangian, DualAscent, PIControl, Rule, SettlingPI
from .update import DualUpdate, StepPlan

__all__ = [
    "AdaptivePI",
    "Adversaries",
    "AugmentedLagrangian",
    "BatchBias",
    "DualAscent",
    "DualUpdate",
    "PIControl",
    "Reading",
    "Rule",
    "SettlingPI",
    "StepPlan",
    "read_batch",
    "read_without_waiting",
    "rows_of",
]
