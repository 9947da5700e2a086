"""State a limit, and get a model that keeps it."""

from . import rates
from ._descent_ascent import DescentAscent
from ._each_row import for_each_row
from ._inspection import TermInfo, inspect_term
from ._lagrangian import AdaptivePI, AugmentedLagrangian, DualAscent, PIControl
from ._multiplier import Multiplier
from ._own_loop import Lagrangian
from ._plots import plot_curve
from ._problem import Problem
from ._processes import Processes
from ._protocols import (
    Adversary,
    Audited,
    Composite,
    Constraint,
    DrawnByModel,
    Estimate,
    Hints,
    Measurement,
    Objective,
    OwnsAdversaries,
    Prepared,
    Sense,
)
from ._quasi_newton import QuasiNewton
from ._randomness import RandomStream
from ._registry import Component, PluginWarning, component, components, find_component, register
from ._run import Run
from ._solution import ConstraintResult, Solution, Status
from ._sweep import Sweep, sweep
from ._terms import ConstraintTerm, ObjectiveTerm, at_least, at_most, equal_to, weighted_sum, with_limit
from ._testing import check_constraint

__all__ = [
    "AdaptivePI",
    "Adversary",
    "Audited",
    "AugmentedLagrangian",
    "Component",
    "Composite",
    "Constraint",
    "ConstraintResult",
    "ConstraintTerm",
    "DescentAscent",
    "DrawnByModel",
    "DualAscent",
    "Estimate",
    "Hints",
    "Lagrangian",
    "Measurement",
    "Multiplier",
    "Objective",
    "ObjectiveTerm",
    "OwnsAdversaries",
    "PIControl",
    "PluginWarning",
    "Prepared",
    "Problem",
    "Processes",
    "QuasiNewton",
    "RandomStream",
    "Run",
    "Sense",
    "Solution",
    "Status",
    "Sweep",
    "TermInfo",
    "at_least",
    "at_most",
    "check_constraint",
    "component",
    "components",
    "equal_to",
    "find_component",
    "for_each_row",
    "inspect_term",
    "plot_curve",
    "rates",
    "register",
    "sweep",
    "weighted_sum",
    "with_limit",
]
