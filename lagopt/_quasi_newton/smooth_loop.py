"""The two methods in turn: SQP, which is quick, and the augmented Lagrangian wherever that gives up."""

from typing import Any

import torch

from .._ranges import Ranges
from .._solver import Ending
from .algorithm import Algorithm
from .best_iterate import BestIterate, Candidate
from .dense import Dense
from .outer_loop import OuterLoop
from .sqp import SQP, constant_hessian

# Learning the Hessian of so few variables is as quick as forming it.
_FEW_VARIABLES = 20
# Beyond these, even a few dense factorisations may cost more than all the steps of L-BFGS.
_MAX_PROGRAMME_VARIABLES = 1500
_MAX_PROGRAMME_ENTRIES = 2500


class SmoothLoop:
    """SQP can only end at a solution. Every other ending comes from the augmented Lagrangian."""

    def __init__(self, algorithm: Algorithm, ranges: Ranges, best: BestIterate, optimality: float) -> None:
        self._algorithm = algorithm
        self._problem = algorithm.problem
        self._ranges = ranges
        self._best = best
        self._optimality = optimality
        self._method = self._sqp() or self._augmented_lagrangian()

    def step(self, number: int) -> tuple[Candidate, Ending | None]:
        while (taken := self._method.step(number)) is None:
            self._method = self._augmented_lagrangian(self._best.candidate)
        return taken

    def state_dict(self) -> dict[str, Any]:
        if isinstance(self._method, SQP):
            return {"sqp": self._method.state_dict()}
        return self._method.subproblems.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "sqp" in state:
            self._method = SQP(self._algorithm, self._best, self._optimality, None)
            self._method.load_state_dict(state["sqp"])
        else:
            self._method = self._augmented_lagrangian()
            self._method.subproblems.load_state_dict(state)

    def _sqp(self) -> SQP | None:
        """None if the Jacobian costs too much, or a multiplier is fixed or kept within a range."""
        problem, ranges, layout = self._problem, self._ranges, self._problem.layout
        floor = torch.where(layout.equality, -torch.inf, 0.0)
        if not (layout.off | (ranges.cap.isinf() & (ranges.floor == floor))).all():
            return None
        size = len(problem.start.x)
        # With no constraints, L-BFGS seldom needs as many backward passes as the Hessian does.
        worth_probing = (
            _FEW_VARIABLES < size <= _MAX_PROGRAMME_VARIABLES and 0 < layout.size <= _MAX_PROGRAMME_ENTRIES
        )
        hessian = constant_hessian(problem) if worth_probing else None
        if hessian is None and not isinstance(self._algorithm, Dense):
            return None
        return SQP(self._algorithm, self._best, self._optimality, hessian)

    def _augmented_lagrangian(self, best: Candidate | None = None) -> OuterLoop:
        """From the `best` iterate if it is feasible. One that is not may be far worse than the start."""
        start = None
        if best and best.step and best.feasible:
            again = self._problem.at(best.x)
            if again.non_finite_term() is None:
                start = again, best.multipliers
        return OuterLoop(self._algorithm, self._ranges, self._best, self._optimality, start)
