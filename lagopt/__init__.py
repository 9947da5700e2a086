"""State a limit, and get a model that keeps it."""

from typing import TYPE_CHECKING

from . import rates
from ._descent_ascent import DescentAscent
from ._each_row import for_each_row
from ._inspection import TermInfo, inspect_term
from ._lagrangian import AdaptivePI, AugmentedLagrangian, DualAscent, PIControl
from ._multiplier import Multiplier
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

if TYPE_CHECKING:
    from ._own_loop import Lagrangian
else:

    def __getattr__(name: str) -> object:
        if name != "Lagrangian":
            raise AttributeError(f"module 'lagopt' has no attribute {name!r}")
        from ._own_loop import Lagrangian  # It imports torch's compiler, which takes seconds.

        return Lagrangian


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
