"""The stationarity half of the Karush-Kuhn-Tucker conditions, in no particular units."""

import torch
from torch import Tensor

from .descent import Descent, projected
from .point import Point
from .scales import norm, scatter
from .terms import Terms


def stationary_multipliers(
    terms: Terms, point: Point, candidates: list[Tensor], allowed: float
) -> Tensor | None:
    """The first of the `candidates` at which the Lagrangian is stationary at `point`, if any."""
    precision = terms.precision
    distance = precision.probe * point.x.abs().clamp(min=precision.smallest)
    bends = [torch.zeros_like(point.x) for _ in candidates]
    for seed in range(3):
        # Between two points on one side, so that a kink at `point` does not pass for curvature.
        step = terms.inwards(point.x, 2 * distance * scatter(point.x, seed))
        near, far = terms.at(point.x + step / 2), terms.at(point.x + step)
        errors = []
        for index, multipliers in enumerate(candidates):
            bend = (far.gradient(1.0, multipliers) - near.gradient(1.0, multipliers)).abs() / precision.probe
            bends[index] = bends[index].maximum(bend.nan_to_num(0.0, 0.0))
            errors.append(_error(terms, point, multipliers, bends[index]))
            if errors[-1] <= allowed:
                return multipliers
        # One direction may miss some variable's curvature, but hardly by more than this.
        if min(errors) > 10 * len(point.x) * allowed:
            break
    return None


def _error(terms: Terms, point: Point, multipliers: Tensor, bend: Tensor) -> float:
    """The largest ratio, over the variables, of the Lagrangian's projected gradient to its yardstick:

        |objective's gradient| + sum |multiplier * constraint's gradient| + |curvature| * |x| / 100

    At 1e-8, the gradients cancel to eight digits, or a relative move of 1e-10 would make them. Each
    variable has its own yardstick, so a steep one cannot hide a shallow one, and none depends on the start.
    """
    residual = projected(terms, point.x, point.gradient(1.0, multipliers)).abs()
    if terms.dense:
        pulls = multipliers.abs() @ point.jacobian.abs()
    else:
        pulls = point.gradient(0.0, multipliers * scatter(multipliers, 0).sign()).abs()
    yardstick = (point.objective_gradient.abs() + pulls + 0.01 * bend).nan_to_num(0.0, 0.0)
    # A variable that only a zero multiplier acts on has no yardstick but the others' rounding.
    unit = point.x.abs().clamp(min=1.0)
    rounding = norm(10 * terms.precision.eps * yardstick * unit * (residual > 0)) / unit
    return norm(torch.where(residual <= rounding, 0.0, residual / yardstick))


def way_down(terms: Terms, descent: Descent, multipliers: Tensor, seed: int) -> Point | None:
    """A point near a stationary one, along the limits that bind, where the Lagrangian is clearly lower.

    A start of zeros, or a symmetric one, often leads straight to a maximum or a saddle. One random
    direction finds the way off many of those. It proves nothing when it does not.
    """
    point, merit = descent.here.point, descent.merit
    gradient = point.gradient(1.0, multipliers)
    free = projected(terms, point.x, gradient) == gradient
    step = terms.inwards(point.x, 0.01 * descent.scales.unit * scatter(point.x, seed)) * free
    binding = (merit.floor < multipliers) & (multipliers < merit.cap)
    if binding.any():
        if not terms.dense:
            return None
        rows = (point.jacobian / descent.scales.rows[:, None])[binding] * free
        step = (step - torch.linalg.pinv(rows) @ (rows @ step)) * free
    other = terms.at(point.x + step)
    fall = point.objective - other.objective + float(multipliers @ (point.violation - other.violation))
    # Less what the gradient's own small error explains.
    fall -= float(gradient.abs() @ step.abs())
    return other if fall > 10 * descent.noise() and other.broken_term() is None else None
