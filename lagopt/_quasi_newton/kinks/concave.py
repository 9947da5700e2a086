"""A second look at a solution that lies on a concave kink, as 0 does in -abs(x).

At a convex kink, one subgradient that cancels the other gradients shows a minimum. At a concave one, every
subgradient must. So the run goes on from each side of the kink, and ends when neither leads lower.
"""

from typing import Any

import torch
from torch import Tensor

from ..._solution import Status
from ..._solver import Ending
from ..best_iterate import BestIterate, Candidate
from ..flat_problem import FlatProblem
from .envelopes import Envelopes
from .lookout import Lookout, segment


class ConcaveKinks:
    """Holds a solution while the sides of its concave kinks are tried."""

    def __init__(self, problem: FlatProblem, best: BestIterate, lookout: Lookout) -> None:
        self._problem, self._best, self._lookout = problem, best, lookout
        self._held: Candidate | None = None
        self._sides_tried = 0

    def review(self, ending: Ending) -> Ending | dict[str, Tensor]:
        """The run's ending, or the kinks' centres with which to go on from the best iterate."""
        best, held = self._best, self._held
        if held is not None and not self._is_lower(best.candidate, held):
            best.pin(held)
            ending = best.ending_at_solution()
        else:
            self._sides_tried = 0
        if ending.status is not Status.CONVERGED or self._sides_tried == 2 or not self._lookout.has_kinks:
            return ending
        centres = self._centres(best.candidate, self._sides_tried)
        if not centres:
            return ending
        self._held, best.pinned = best.candidate, False
        self._sides_tried += 1
        return centres

    def state_dict(self) -> dict[str, Any]:
        return {"held": self._held and self._held._asdict(), "sides_tried": self._sides_tried}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._held, self._sides_tried = state["held"] and Candidate(**state["held"]), state["sides_tried"]

    def _is_lower(self, new: Candidate, old: Candidate) -> bool:
        """By more than using up the tolerances would give."""
        slack = 10 * self._problem.precision.optimality * abs(old.cost)
        return new.feasible and new.cost < old.cost - slack - 2 * float(old.multipliers.abs() @ old.tolerance)

    def _centres(self, solution: Candidate, side: int) -> dict[str, Tensor]:
        """The concave kinks' gradients on that `side` of the solution. Empty unless it lies on one."""
        problem, envelopes = self._problem, Envelopes(self._problem)
        here = envelopes.at(solution.x)
        if not here.kinks or not self._lookout.can_smooth(solution.x):
            return {}
        weights = here.weights(problem.layout, solution.multipliers)
        concave = {key: weight < 0 for key, weight in weights.items() if (weight < 0).any()}
        if not concave:
            return {}
        sides = [envelopes.at(x).kinks for x in segment(problem, solution.x, problem.precision.acceptable)]
        if not any(
            ((kinks[key].multiplier - here.kinks[key].multiplier).abs() * concave[key] > 0.25).any()
            for kinks in sides
            for key in concave.keys() & kinks
        ):
            return {}
        return {
            key: torch.where(concave[key], kink.multiplier, here.kinks[key].multiplier)
            for key, kink in sides[side].items()
            if key in concave
        }
