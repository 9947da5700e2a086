"""Leaving a stationary point that is no minimum. A start of zeros, or a symmetric one, often leads to one."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from torch import Tensor

from .algorithm import Algorithm
from .flat_problem import FlatProblem
from .point import Point
from .scales import Scales
from .vectors import max_norm, standard_normal

_SEARCH_EVALUATIONS = 30

Projection = Callable[[Tensor], Tensor]


def lower_neighbour(
    algorithm: Algorithm,
    point: Point,
    multipliers: Tensor,
    binding: Tensor,
    scales: Scales,
    noise: float,
    seed: int,
) -> Point | None:
    """A point near a stationary one, along the binding constraints, where the Lagrangian is clearly lower.

    It tries one random direction, and then searches among the variables that a symmetry may have held back.
    Finding none does not prove a minimum.
    """
    problem = algorithm.problem
    normals = algorithm.normals(point, binding, scales.rows)
    if normals is None:
        return None
    gradient = algorithm.gradient(point, 1.0, multipliers)
    free = problem.projected_gradient(point.x, gradient) == gradient

    def if_lower(step: Tensor) -> Point | None:
        if max_norm(step / scales.unit) < 1e-12:  # A vertex leaves no direction to try.
            return None
        other = problem.at(point.x + step)
        # The gradient is not exactly 0, and what it explains is no sign of negative curvature.
        decrease = -_rise(point, other, multipliers) - float(gradient.abs() @ step.abs())
        return other if decrease > 10 * noise and other.non_finite_term() is None else None

    direction = scales.unit * standard_normal(point.x, seed)
    lower = if_lower(_along(problem, normals, free)(problem.inwards(point.x, 0.01 * direction)))
    if lower is None and (held := _in_lockstep(problem, point.x, free, scales.unit)).any():
        lower = if_lower(
            _searched(problem, point, multipliers, _along(problem, normals, held), direction, scales.unit)
        )
    return lower


def _rise(point: Point, other: Point, multipliers: Tensor) -> float:
    """Of the Lagrangian."""
    return other.objective - point.objective + float(multipliers @ (other.violation - point.violation))


def _along(problem: FlatProblem, normals: Tensor, movable: Tensor) -> Projection:
    """Onto the steps of the `movable` variables that keep to the constraints with these normals."""
    if not len(normals):
        return lambda step: step * movable
    normals = normals * movable
    inverse = torch.linalg.pinv(normals, rtol=problem.precision.optimality)  # A symmetry makes some parallel.
    return lambda step: (step - inverse @ (normals @ step)) * movable


def _in_lockstep(problem: FlatProblem, x: Tensor, free: Tensor, unit: Tensor) -> Tensor:
    """The free variables that have not moved from the start, or have moved just as far as another.

    Gradients never break a symmetry, so the run has learned nothing of the curvature across it.
    """
    distance, order = (x - problem.start.x).abs().masked_fill(~free, torch.nan).sort()
    gaps = distance.diff(prepend=x.new_zeros(1), append=x.new_full((1,), torch.nan))
    tolerance = problem.precision.feasibility * unit[order]
    tied = (gaps[:-1] <= tolerance) | (gaps[1:] <= tolerance)
    return torch.zeros_like(free).scatter(0, order, tied) & (problem.lower < problem.upper)


def _searched(
    problem: FlatProblem,
    point: Point,
    multipliers: Tensor,
    along: Projection,
    direction: Tensor,
    unit: Tensor,
) -> Tensor:
    """The step to the lowest Lagrangian that L-BFGS-B finds in a small box, from a random point in it.

    Unlike a test of the Hessian, this keeps to the bounds, and sees terms of higher order such as x y z.
    """
    radius = problem.precision.probe**0.5 * unit
    low, high = (
        ((problem.lower - point.x) / 2).maximum(-radius),
        ((problem.upper - point.x) / 2).minimum(radius),
    )
    starts = [problem.inwards(point.x, sign * direction / max_norm(direction / radius)) for sign in (1, -1)]
    if max_norm(along(starts[0]) / unit) < 1e-12:
        return torch.zeros_like(point.x)

    def evaluate(step: Tensor) -> tuple[float, Tensor]:
        other = problem.at(point.x + along(step))
        rise, slope = _rise(point, other, multipliers), along(other.backward(1.0, multipliers)) * radius
        return (rise, slope) if other.finite and slope.isfinite().all() else (np.inf, torch.zeros_like(slope))

    (first, slope), start = min(((evaluate(each), each) for each in starts), key=lambda each: each[0][0])
    if not (size := max_norm(slope)):
        return along(start)

    def step_of(scaled: NDArray[np.float64]) -> Tensor:
        return torch.tensor(scaled).to(radius).mul(radius)

    def scaled_rise(scaled: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        rise, gradient = (first, slope) if np.array_equal(scaled, guess) else evaluate(step_of(scaled))
        return rise / size, (gradient / size).cpu().double().numpy()

    guess, *box = ((each / radius).cpu().double().numpy() for each in (start, low, high))
    options = {"maxfun": _SEARCH_EVALUATIONS, "maxcor": _SEARCH_EVALUATIONS}
    found = minimize(scaled_rise, guess, jac=True, method="L-BFGS-B", bounds=Bounds(*box), options=options)
    return along(step_of(found.x))
