"""Choosing how far to go towards the quadratic programme's solution."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, largest
from .linearisation import Linearisation, Step

_TRIALS = 8
_RECENT = 2
_MAX_IDLE = 10
_MAX_SHORTENED = 6
_MAX_RADIUS = 10.0
# The radius grows to this many times an accepted move. The first is short, and only shows some curvature.
_GROWTH = 2
_FIRST_GROWTH = 50


@dataclass
class LineSearch:
    """Backtracks on Powell's exact penalty function, objective + weights @ excess.

    A trial only has to improve on the worst recent iterate. The constraints' curvature could otherwise
    spoil good full steps (the Maratos effect).

    Attributes:
        weights: Each is a little above its entry's multiplier, and follows it down slowly.
        recent: A row for each of the last iterates: its objective, and then its excess.
        taken: The last two moves, in scaled variables.
        radius: How far a first trial may go, in scaled variables.
        least_move: The shortest full step so far, in the same units.
        idle: The steps since the merit or that length last reached a new low.
        shortened: The steps in a row whose first trial was refused, as happens at a kink.
    """

    weights: Array
    recent: Array
    taken: Array
    radius: float
    least_move: float = np.inf
    idle: int = 0
    shortened: int = 0

    @classmethod
    def starting(cls, at: Linearisation, radius: float) -> "LineSearch":
        return cls(np.zeros(len(at.excess)), _row(at), np.zeros((2, len(at.x))), radius)

    def along(self, at: Linearisation, step: Step, *, linear: bool) -> Linearisation | None:
        """The next iterate, or None if the steps have stopped making progress."""
        limits, direction = at.limits, step.target - at.x
        move = largest(direction / np.maximum(at.unit, abs(at.x)))
        if self.idle >= _MAX_IDLE or self.shortened >= _MAX_SHORTENED or not 0 < move < np.inf:
            return None
        prices = abs(step.multipliers)
        self.weights = weights = np.maximum(1.1 * prices, (self.weights + prices) / 2)
        merits = (self.recent[:, 0] + self.recent[:, 1:] @ weights).tolist()
        slope = min(0.0, float(at.gradient @ direction - weights @ at.excess))
        noise = at.noise(weights) + float(weights @ at.margin)

        length, refused = min(self._extrapolation(direction / at.unit), self.radius / move), 0
        while True:
            point = limits.evaluate(step.target if length == 1 else at.x + length * direction)
            merit = point.objective + float(weights @ limits.excess(limits.violation(point)))
            lower = -np.inf < merit <= max(merits) + 1e-4 * length * slope + noise
            if lower and (new := Linearisation(limits, point, at.jacobian if linear else None)).finite:
                break
            if length > 1:
                length = 1.0
                continue
            if (refused := refused + 1) == _TRIALS:
                return None
            # The minimum of the parabola through both values and the first slope.
            rise = merit - merits[-1] - length * slope
            length *= min(0.5, max(0.1, -0.5 * length * slope / rise)) if 0 < rise < np.inf else 0.5

        if refused:
            self.radius, self.shortened = _GROWTH * length * move, self.shortened + 1
        else:
            growth = _FIRST_GROWTH if len(merits) == 1 else _GROWTH
            self.radius, self.shortened = min(_MAX_RADIUS, max(self.radius, growth * length * move)), 0
        self.idle += 1
        if merit < min(merits) - noise or move < self.least_move / 2:
            self.idle, self.least_move = 0, min(move, self.least_move)
        self.recent = np.concatenate([self.recent[1 - _RECENT :], _row(new)])
        self.taken = np.concatenate([self.taken[-1:], [length * direction / at.unit]])
        return new

    def _extrapolation(self, direction: Array) -> float:
        """Near a singular solution, steps shrink along a line by a steady ratio. This sums that series."""
        steps = np.concatenate([self.taken, [direction]])
        (first, early, _), (_, second, late), (_, _, third) = (steps @ steps.T).tolist()
        if not (first > 0 and second > 0 and late * late > 0.98 * second * third):
            return 1.0
        ratio = late / second
        steady = 0.4 < ratio < 0.9 and abs(early / first - ratio) < 0.1
        return 1 / (1 - ratio) if steady else 1.0


def _row(at: Linearisation) -> Array:
    return np.concatenate([[at.point.objective], at.excess])[None]
