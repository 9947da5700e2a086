"""Choosing how far to go along a step, within the bounds."""

import math

import torch
from torch import Tensor

from .algorithm import Algorithm, Iterate
from .merit import Merit
from .point import Point

_TRIALS = 30


class LineSearch:
    """One search along x(t) = clamp(x + t * step). With s = x(t) - x and g the gradient, it accepts

        merit(x(t)) <= merit(x) + 1e-4 g(x)' s        (Armijo)

    and goes further while g(x(t))' s < 0.9 g(x)' s. Values closer than `noise` cannot be told apart, so
    there it asks the same of the slopes: g(x(t))' s <= -0.8 g(x)' s (Hager and Zhang).

    Attributes:
        non_finite: The last trial at which a term was not finite.
    """

    def __init__(self, algorithm: Algorithm, merit: Merit, current: Iterate, noise: float) -> None:
        self._algorithm = algorithm
        self._problem = algorithm.problem
        self._merit = merit
        self._current = current
        self._noise = noise
        self.non_finite: Point | None = None

    def along(self, step: Tensor, reach: Tensor) -> Iterate | None:
        """The best accepted point, if any. The first trial moves no variable further than `reach`."""
        x, lower, upper = self._current.point.x, self._problem.lower, self._problem.upper
        furthest = float((((x + step).clamp(lower, upper) - x) / reach).abs().max())
        length = 1.0 if furthest <= 1 else 1 / float((step / reach).abs().max())
        best, shortened = None, False
        for attempt in range(_TRIALS):
            target = self._problem.project((x + length * step).clamp(lower, upper))
            moved = target - x
            if not moved.any() or not moved.isfinite().all():
                break
            slope = float(self._current.gradient @ moved)
            if best is not None and (slope >= 0 or torch.equal(target, best.point.x)):
                break
            if slope >= 0:  # The bounds have bent the path uphill.
                length, shortened = length / 4, True
                continue

            trial = self._problem.at(target)
            found = self._accepted(trial, slope)
            if best is not None and (found is None or found.value > best.value + self._noise):
                break
            if found is not None:
                best = found
                if shortened or float(found.gradient @ moved) >= 0.9 * slope or attempt >= 6:
                    break
                length *= 4
            elif self.non_finite is trial:
                reached_bound = (((target == lower) | (target == upper)) & (moved != 0)).any()
                if reached_bound and lower is self._problem.lower:
                    # Terms such as x log x fail only on the bound itself, so move the bounds inwards, once.
                    lower, upper = lower + 0.1 * _gap(x, lower), upper + 0.1 * _gap(x, upper)
                else:
                    length, shortened = length / 4, True
            else:
                if attempt == 0 and length == 1 and (found := self._corrected(trial, reach, slope)):
                    return found
                # The minimum of the parabola through both values and the first slope.
                rise = self._merit.value(trial) - self._current.value - slope
                length *= min(0.5, max(0.1, -0.5 * slope / rise)) if rise > 0 else 0.5
                shortened = True
        return best

    def _corrected(self, rejected: Point, reach: Tensor, slope: float) -> Iterate | None:
        """The constraints' curvature can spoil a good full step (the Maratos effect), so try a correction."""
        step = self._algorithm.curvature.second_order_correction(self._merit, self._current, rejected)
        if step is None or not (step.abs() <= reach).all():
            return None
        trial = self._problem.at(self._current.point.x + step)
        falls = trial.finite and self._merit.value(trial) < self._current.value - self._noise
        return self._accepted(trial, slope) if falls else None

    def _accepted(self, trial: Point, slope: float) -> Iterate | None:
        if not trial.finite:
            self.non_finite = trial
            return None
        value = self._merit.value(trial)
        change = value - self._current.value
        within_noise = abs(change) <= self._noise
        if not math.isfinite(value) or not (within_noise or change <= 1e-4 * slope):
            return None
        gradient = self._algorithm.gradient(
            trial, self._merit.weight, self._merit.multipliers(trial.violation)
        )
        if not gradient.isfinite().all():
            self.non_finite = trial
            return None
        if within_noise and float(gradient @ (trial.x - self._current.point.x)) > -0.8 * slope:
            return None
        return Iterate(trial, value, gradient)


def _gap(x: Tensor, bound: Tensor) -> Tensor:
    return (x - bound).nan_to_num(0.0, 0.0, 0.0)
