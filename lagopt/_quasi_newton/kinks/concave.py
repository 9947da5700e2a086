"""A second look at a solution that lies on a concave kink, as 0 does in -abs(x).

At a convex kink, one subgradient that cancels the other gradients shows a minimum. At a concave one, every
subgradient must. So the run goes on from each side of the kink, and ends when none leads lower.
"""

from typing import Any

import torch
from torch import Tensor

from ..._solution import Status
from ..._solver import Ending
from ..best_iterate import BestIterate, Candidate
from ..flat_problem import FlatProblem
from ..vectors import max_norm
from .envelopes import Envelopes, Kink
from .lookout import Lookout, segment
from .sets import Largest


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
        if ending.status is not Status.CONVERGED or not self._lookout.has_kinks:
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
        """The concave kinks' gradients on that `side` of the solution. Empty if there is no such side."""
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
        if side < len(sides):
            gradients = {key: kink.multiplier for key, kink in sides[side].items() if key in concave}
        else:
            gradients = {
                key: gradient
                for key in concave.keys() & sides[0]
                if (gradient := _tie_broken(here.kinks[key], sides[0][key], side - len(sides))) is not None
            }
        return {
            key: torch.where(concave[key], gradient, here.kinks[key].multiplier)
            for key, gradient in gradients.items()
        }


def _tie_broken(kink: Kink, nearby: Kink, winner: int) -> Tensor | None:
    """A maximum has a side for each entry that ties. This is its gradient on that of the `winner`, if any."""
    u = kink.argument.detach()
    if not isinstance(kink.convex, Largest) or u.shape[-1] <= 2:
        return None
    lead = u - u.topk(kink.convex.k).values[..., -1:]
    tied = lead.abs() <= max_norm((nearby.argument.detach() - u).nan_to_num(0.0, 0.0, 0.0))
    wins = tied & (tied.cumsum(dim=-1) == winner + 1)
    return kink.convex.project(torch.where(tied, wins, 2 * lead.sign())) if wins.any() else None
