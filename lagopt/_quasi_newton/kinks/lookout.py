"""When a run turns to `KinkLoop`. Until then the terms count as smooth, as many that hold a norm are."""

import torch
from torch import Tensor

from ..._solution import Status
from ..._solver import Ending
from ..algorithm import Algorithm
from ..best_iterate import BestIterate, Candidate
from ..flat_problem import FlatProblem
from ..vectors import max_norm, standard_normal
from .envelopes import Envelopes, Kink
from .sets import Ball

# The first steps cross kinks that play no part later. With many variables they cost too much to wait.
_FIRST_LOOK = 8
_MANY_VARIABLES = 100
# A kink is near if a relative move of this size crosses it.
_NEAR = 1e-3
_MAY_BE_A_KINK = Status.STALLED, Status.INFEASIBLE, Status.NOT_MET
_UNKNOWN_KINK = (
    "A term is not smooth here, and its kink is not recognised. Write it with abs, relu, clamp, "
    "maximum or a norm, and not with a sign, an index or an if."
)


class Lookout:
    """Looks for a kink near the iterate each time that the number of steps has doubled, and at the end.

    Attributes:
        has_kinks: False once the terms were seen to have none.
        previous: The last iterate that it was shown.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._problem = algorithm.problem
        self._first = _FIRST_LOOK if len(self._problem.start.x) <= _MANY_VARIABLES else 1
        self._patience = algorithm.settings.max_steps // 15
        self.has_kinks = True
        self.previous: Tensor | None = None

    def can_smooth(self, x: Tensor) -> bool:
        """Whether the rewritten terms have a finite gradient at `x`, as the root of squares has even at 0."""
        try:
            return Envelopes(self._problem).smoothed(x).starts_finite
        except RuntimeError:  # torch.utils.checkpoint runs a term again as written, and finds it changed.
            return False

    def sees_kink(self, x: Tensor, step: int, ending: Ending | None) -> bool:
        previous, self.previous = self.previous, x
        if ending is not None:
            return ending.status in _MAY_BE_A_KINK and bool(self._kinks(x))
        if not self.has_kinks or step < self._first or step.bit_count() > 1:
            return False
        ends = segment(self._problem, x, _NEAR)
        kinks = self._kinks(ends[0])
        self.has_kinks = bool(kinks)
        if not kinks or _differ(kinks, self._kinks(ends[1])):
            return self.has_kinks
        # A step turns the gradient of a 2-norm without crossing its kink, which is a single point.
        crossable = {key: kink for key, kink in kinks.items() if kink.convex != Ball()}
        return previous is not None and bool(crossable) and _differ(crossable, self._kinks(previous))

    def unknown_kink(self, candidate: Candidate, best: BestIterate, step: int) -> Ending | None:
        """The ending if half of a long run has gained nothing, and the gradient jumps near the iterate."""
        due = step >= self._patience and step % (self._patience // 8) == 0
        fruitless = best.candidate.feasible and best.candidate.step <= step / 2
        if due and fruitless and _gradient_jumps(self._problem, candidate):
            return best.ending_without_solution(torch.ones_like(candidate.values), _UNKNOWN_KINK)
        return None

    def _kinks(self, x: Tensor) -> dict[str, Kink]:
        return Envelopes(self._problem).at(x).kinks


def segment(problem: FlatProblem, x: Tensor, distance: float) -> tuple[Tensor, Tensor]:
    """Two points on opposite sides of `x`, as far as the bounds allow."""
    step = distance * x.abs().clamp(min=problem.precision.smallest) * standard_normal(x, 0)
    return x + problem.inwards(x, step), x + problem.inwards(x, -step) / 2


def _differ(ones: dict[str, Kink], others: dict[str, Kink]) -> bool:
    return any(max_norm(ones[key].multiplier - others[key].multiplier) > 0.25 for key in ones.keys() & others)


def _gradient_jumps(problem: FlatProblem, candidate: Candidate) -> bool:
    """Bisect towards the Lagrangian's largest change of gradient. If it is smooth, the change halves too."""

    def gradient(x: Tensor) -> Tensor:
        return problem.at(x).backward(1.0, candidate.multipliers)

    ends = [(x, gradient(x)) for x in segment(problem, candidate.x, 10 * problem.precision.probe)]
    changes = []
    for _ in range(10):
        middle = (ends[0][0] + ends[1][0]) / 2
        slope = gradient(middle)
        sizes = [max_norm(slope - other) for _, other in ends]
        ends[sizes[0] >= sizes[1]] = middle, slope
        changes.append(max(sizes))
    return changes[-1] > changes[-5] / 2
