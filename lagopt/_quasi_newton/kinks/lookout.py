"""When a run turns to `KinkLoop`. Until then the terms count as smooth, as many that hold a norm are."""

from torch import Tensor

from ..._solution import Status
from ..._solver import Ending
from ..flat_problem import FlatProblem
from .envelopes import Envelopes
from .loop import MAX_DENSE_VARIABLES

# The first steps cross kinks that play no part later.
_FIRST_LOOK = 8
_MAY_BE_A_KINK = Status.STALLED, Status.INFEASIBLE, Status.NOT_MET


class Lookout:
    """Looks for a kink near the iterate each time that the number of steps has doubled, and at the end."""

    def __init__(self, problem: FlatProblem) -> None:
        self._problem = problem
        self._has_kinks = True
        # On a larger problem, steps that ignore a kink cost too much to wait.
        self._first = _FIRST_LOOK if len(problem.start.x) <= MAX_DENSE_VARIABLES else 1

    def sees_kink(self, x: Tensor, step: int, ending: Ending | None) -> bool:
        if ending is not None:
            return ending.status in _MAY_BE_A_KINK and bool(Envelopes(self._problem).at(x).kinks)
        if not self._has_kinks or step < self._first or step.bit_count() > 1:
            return False
        near = Envelopes(self._problem).near(x)
        self._has_kinks = near is not None
        return bool(near)

    def starts_on_kink(self) -> bool:
        """Whether a kink alone makes the first gradient NaN, as the root of a sum of squares does at 0."""
        return Envelopes(self._problem).smoothed(self._problem.start.x).starts_finite
