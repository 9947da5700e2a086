"""What the outer loop carries from one subproblem to the next."""

from dataclasses import dataclass

from torch import Tensor

FIRST_PENALTY = 10.0
MAX_PENALTY = 1e12


@dataclass
class OuterState:
    """The multipliers, the penalty, and the counters that limit each remedy.

    Attributes:
        multipliers: The latest estimate.
        subproblem_start: The variables at which this subproblem began.
        start_excess: How far each entry was outside its limit there.
        penalty: For the scaled problem. An entry's is `penalty * scales.objective / scales.rows^2`.
        residual: How far each entry was from complementarity after the last solved subproblem.
        stagnant: Subproblems in a row that did not lower the residual.
        stalls: Subproblems that got stuck within the limits, short of a stationary point.
        refinements: Subproblems since a solution was first found.
        escapes: Stationary points that were left because they are no minimum.
        restorations: How often feasibility restoration has begun.
        perturbations: How often it has started again from a perturbed point.
    """

    multipliers: Tensor
    subproblem_start: Tensor
    start_excess: Tensor
    penalty: float = FIRST_PENALTY
    residual: Tensor | None = None
    stagnant: int = 0
    stalls: int = 0
    refinements: int = 0
    escapes: int = 0
    restorations: int = 0
    perturbations: int = 0

    def raise_penalty(self, factor: float) -> None:
        self.penalty = min(MAX_PENALTY, factor * self.penalty)

    def forget_residual(self) -> None:
        self.residual, self.stagnant = None, 0
