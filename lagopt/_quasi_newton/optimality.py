"""Tests of the Karush-Kuhn-Tucker conditions that do not depend on the problem's units."""

import torch
from torch import Tensor

from .algorithm import Algorithm
from .best_iterate import Candidate
from .inner_loop import InnerLoop
from .point import Point
from .vectors import max_norm, standard_normal


def is_complementary(inner: InnerLoop, candidate: Candidate, tolerance: Tensor) -> bool:
    """Whether each entry is at its limit, or has its multiplier at the end of its range."""
    merit, multipliers = inner.merit, candidate.multipliers
    tightened = inner.current.point.violation + merit.margin
    movable = (multipliers < merit.cap).where(tightened > 0, multipliers > merit.floor)
    return not (movable & ((tightened.abs() > tolerance + merit.margin) | (candidate.excess > 0))).any()


def stationary_multipliers(
    algorithm: Algorithm, point: Point, estimates: list[Tensor], allowed: float
) -> Tensor | None:
    """The first of the `estimates` for which the Lagrangian is stationary at `point`, if any."""
    problem, precision = algorithm.problem, algorithm.problem.precision
    distance = precision.probe * point.x.abs().clamp(min=precision.smallest)
    curvatures = [torch.zeros_like(point.x) for _ in estimates]
    # Curvature only loosens the test, so it is not sampled where the gradients cancel without it.
    if _stationarity_error(algorithm, point, estimates[0], curvatures[0]) <= allowed:
        return estimates[0]
    for seed in range(3):
        # Both samples are on one side, so that a kink at `point` does not pass for curvature.
        step = problem.inwards(point.x, 2 * distance * standard_normal(point.x, seed))
        near, far = problem.at(point.x + step / 2), problem.at(point.x + step)
        errors = []
        for index, multipliers in enumerate(estimates):
            change = far.backward(1.0, multipliers) - near.backward(1.0, multipliers)
            sampled = (change.abs() / precision.probe).nan_to_num(0.0, 0.0)
            curvatures[index] = curvatures[index].maximum(sampled)
            errors.append(_stationarity_error(algorithm, point, multipliers, curvatures[index]))
            if errors[-1] <= allowed:
                return multipliers
        # Another direction may show more curvature, but hardly enough to close a gap this large.
        if min(errors) > 10 * len(point.x) * allowed:
            break
    return None


def _stationarity_error(algorithm: Algorithm, point: Point, multipliers: Tensor, curvature: Tensor) -> float:
    """With L the Lagrangian, f the objective, c the constraints and m their multipliers,

        error = max over variables i of  |projected dL/dx_i| / reference_i
        reference_i = |df/dx_i| + sum_j |m_j dc_j/dx_i| + curvature_i / 100

    where `curvature` samples |d2L/dx_i^2| |x_i|. At 1e-8, the gradients cancel to eight digits, or a
    relative move of 1e-10 would make them. Each variable has its own reference, so a steep one cannot hide
    a shallow one, and none depends on the start.
    """
    problem = algorithm.problem
    residual = problem.projected_gradient(point.x, algorithm.gradient(point, 1.0, multipliers)).abs()
    constraints = algorithm.gradient_magnitudes(point, multipliers)
    reference = (point.objective_gradient.abs() + constraints + 0.01 * curvature).nan_to_num(0.0, 0.0)
    # A variable that only a zero multiplier acts on has no reference, so it is allowed the others' rounding.
    unit = point.x.abs().clamp(min=1.0)
    rounding = max_norm(10 * problem.precision.eps * reference * unit * (residual > 0)) / unit
    return max_norm(torch.where(residual <= rounding, 0.0, residual / reference))
