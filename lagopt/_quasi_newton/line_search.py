"""Choosing how far to go along a step, within the bounds."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .curvature import Iterate
from .merit import Merit
from .point import Point
from .terms import Terms

_TRIALS = 30


class LineSearch:
    """One search along x(t) = clamp(x + t * step). With s = x(t) - x and g the gradient, it accepts

        merit(x(t)) <= merit(x) + 1e-4 g(x)' s

    and goes further while g(x(t))' s < 0.9 g(x)' s. Values closer than `noise` cannot be told apart, so
    there it asks the same of the slopes: g(x(t))' s <= -0.8 g(x)' s (Hager and Zhang).

    Attributes:
        broken: The last trial at which a term was not finite.
    """

    def __init__(self, terms: Terms, merit: Merit, here: Iterate, noise: float) -> None:
        self._terms = terms
        self._merit = merit
        self._here = here
        self._noise = noise
        self.broken: Point | None = None

    def along(self, step: Tensor, reach: Tensor, correct: Callable[[Point], Tensor | None]) -> Iterate | None:
        """Start no further than `reach`. `correct` may offer another step if the whole one fails."""
        x, lower, upper = self._here.point.x, self._terms.lower, self._terms.upper
        furthest = float((((x + step).clamp(lower, upper) - x) / reach).abs().max())
        length = 1.0 if furthest <= 1 else 1 / float((step / reach).abs().max())
        best, shortened = None, False
        for attempt in range(_TRIALS):
            target = self._terms.inside((x + length * step).clamp(lower, upper))
            moved = target - x
            if not moved.any() or not moved.isfinite().all():
                break
            slope = float(self._here.gradient @ moved)
            if best is not None and (slope >= 0 or torch.equal(target, best.point.x)):
                break
            if slope >= 0:  # The bounds have bent the path uphill.
                length, shortened = length / 4, True
                continue

            trial = self._terms.at(target)
            found = self._accepted(trial, slope)
            if best is not None and (found is None or found.value > best.value + self._noise):
                break
            if found is not None:
                best = found
                if shortened or float(found.gradient @ moved) >= 0.9 * slope or attempt >= 6:
                    break
                length *= 4
            elif self.broken is trial:
                if (
                    ((target == lower) | (target == upper)) & (moved != 0)
                ).any() and lower is self._terms.lower:
                    # Terms such as x log x fail on the bound itself, and not just inside it.
                    lower, upper = lower + 0.1 * _gap(x, lower), upper + 0.1 * _gap(x, upper)
                else:
                    length, shortened = length / 4, True
            else:
                if attempt == 0 and length == 1 and (found := self._second_try(correct(trial), reach, slope)):
                    return found
                rise = self._merit.value(trial) - self._here.value - slope
                length *= min(0.5, max(0.1, -0.5 * slope / rise)) if rise > 0 else 0.5
                shortened = True
        return best

    def _second_try(self, step: Tensor | None, reach: Tensor, slope: float) -> Iterate | None:
        if step is None or not (step.abs() <= reach).all():
            return None
        trial = self._terms.at(self._here.point.x + step)
        falls = trial.finite and self._merit.value(trial) < self._here.value - self._noise
        return self._accepted(trial, slope) if falls else None

    def _accepted(self, trial: Point, slope: float) -> Iterate | None:
        if not trial.finite:
            self.broken = trial
            return None
        value = self._merit.value(trial)
        change = value - self._here.value
        blurred = abs(change) <= self._noise
        if not math.isfinite(value) or not (blurred or change <= 1e-4 * slope):
            return None
        gradient = self._merit.gradient(trial)
        if not gradient.isfinite().all():
            self.broken = trial
            return None
        if blurred and float(gradient @ (trial.x - self._here.point.x)) > -0.8 * slope:
            return None
        return Iterate(trial, value, gradient)


def _gap(x: Tensor, bound: Tensor) -> Tensor:
    return (x - bound).nan_to_num(0.0, 0.0, 0.0)
