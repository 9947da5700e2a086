"""The stationarity half of the Karush-Kuhn-Tucker conditions, in no particular units."""

import torch
from torch import Tensor

from .descent import projected
from .point import Point
from .scales import norm, scatter
from .terms import Terms


def stationary_multipliers(
    terms: Terms, point: Point, candidates: list[Tensor], allowed: float
) -> Tensor | None:
    """The first of the `candidates` at which the Lagrangian is stationary at `point`, if any."""
    # Two points a short way off show the curvature.
    distance = terms.precision.probe * point.x.abs().clamp(min=terms.precision.smallest)
    steps = (terms.inwards(point.x, distance * scatter(point.x, seed)) for seed in range(2))
    nearby = [other for other in (terms.at(point.x + step) for step in steps) if other.finite]
    return next((each for each in candidates if _error(terms, point, each, nearby) <= allowed), None)


def _error(terms: Terms, point: Point, multipliers: Tensor, nearby: list[Point]) -> float:
    """The largest ratio, over the variables, of the Lagrangian's projected gradient to its yardstick:

        |objective's gradient| + sum |multiplier * constraint's gradient| + |curvature| * size / 100

    At 1e-8, the gradients cancel to eight digits, or a relative move of 1e-10 would make them. Each
    variable has its own yardstick, so a steep one cannot hide a shallow one, and none depends on the start.
    """
    gradient = point.gradient(1.0, multipliers)
    residual = projected(terms, point.x, gradient).abs()
    if not residual.any():
        return 0.0
    if terms.dense:
        pulls = multipliers.abs() @ point.jacobian.abs()
    else:
        pulls = point.gradient(0.0, multipliers * scatter(multipliers, 0).sign()).abs()
    bend = torch.zeros_like(gradient)
    for other in nearby:
        bend = bend.maximum((other.gradient(1.0, multipliers) - gradient).abs().nan_to_num(0.0, 0.0))
    yardstick = point.objective_gradient.abs() + pulls + 0.01 * bend / terms.precision.probe
    # A variable that only a zero multiplier acts on has no yardstick but the others' rounding.
    unit = point.x.abs().clamp(min=1.0)
    rounding = 100 * terms.precision.eps * norm(yardstick * unit * (residual > 0)) / unit
    return norm(((residual - rounding).relu() / yardstick).nan_to_num(0.0, torch.inf))
