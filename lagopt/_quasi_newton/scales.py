"""The sizes of the variables and the terms near a point, which make the penalties independent of units.

All are measured at the current iterate, never carried from the start, and grow in proportion to their term.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .algorithm import Algorithm
from .flat_problem import FlatProblem
from .point import Point
from .vectors import max_norm, standard_normal

# With fewer, some among thousands of entries would get a far too small norm, and so too large a penalty.
_SAMPLES = 24


class Scales(NamedTuple):
    """When the variables move by `unit`, the objective changes by `objective` and each entry by `rows`."""

    unit: Tensor
    objective: float
    rows: Tensor


def initial_scales(algorithm: Algorithm, point: Point) -> Scales:
    unit = algorithm.variable_scales(point.x)
    objective = algorithm.objective_scale(point, None, unit)
    # Many gradients vanish at a start of zeros. The distance to the limit then stands in, or else a sample.
    rows = algorithm.row_norms(point, unit, algorithm.problem.precision.probe).maximum(point.violation.abs())
    if not rows.all():
        rows = torch.where(rows > 0, rows, sampled_row_norms(algorithm.problem, point, unit, 0.1))
    return Scales(unit, objective or abs(point.objective) or 1.0, torch.where(rows > 0, rows, 1.0))


def updated_scales(algorithm: Algorithm, point: Point, previous: Point | None, old: Scales) -> Scales:
    """The scales at `point`. The `old` ones stay while roughly right, so that the penalties settle."""
    unit = algorithm.variable_scales(point.x)
    unit = torch.where(_within(unit, old.unit, 3), old.unit, unit)

    # A measurement shows the curvature in one direction only, so a lower one may be too low.
    objective = algorithm.objective_scale(point, previous, unit)
    slack = algorithm.settings.objective_scale_slack
    if not objective or objective / 3 < old.objective < 10 * slack * objective:
        objective = old.objective
    elif objective < old.objective:
        objective *= slack

    # The distance to the limit is shared among the variables, or it would swamp the gradient of a mean.
    distance = point.violation.abs() / len(unit) ** 0.5
    rows = algorithm.row_norms(point, unit, algorithm.problem.precision.probe).maximum(distance)
    unchanged = (rows == 0) | _within(rows, old.rows, algorithm.settings.row_scale_band)
    return Scales(unit, objective, torch.where(unchanged, old.rows, rows))


def objective_scale(point: Point, other: Point | None, unit: Tensor, slope_weight: float) -> float:
    """The slope vanishes at an unconstrained minimum, so the curvature counts too. With g the gradient,

    slope = max |g * unit|
    curvature = || (g - g_other) * unit || / || (x - x_other) / unit ||
    scale = max(curvature, slope_weight * slope), or the slope alone if there is no curvature
    """
    slope = max_norm(point.objective_gradient * unit)
    curvature = 0.0
    if other is not None and (distance := float(((point.x - other.x) / unit).norm())) > 0:
        curvature = float(((point.objective_gradient - other.objective_gradient) * unit).norm()) / distance
    if not 0 < curvature < torch.inf:
        return slope if slope < torch.inf else 0.0
    return max(curvature, slope_weight * slope)


def sampled_row_norms(problem: FlatProblem, point: Point, weights: Tensor, distance: float) -> Tensor:
    """|| gradient * weights || for each entry, as std(values at x + distance * weights * z) / distance.

    z is standard normal.
    """
    moved = (point.x + distance * weights * standard_normal(weights, seed) for seed in range(_SAMPLES))
    samples = torch.stack([problem.values_at(x) for x in moved]) - point.values
    samples = samples.masked_fill(~samples.isfinite(), torch.nan)
    # The mean is not 0 where a bound lets the variables move one way only.
    deviation = (samples - samples.nanmean(dim=0)).square().nanmean(dim=0).sqrt()
    return (deviation / distance).nan_to_num(0.0, 0.0)


def _within(new: Tensor, old: Tensor, factor: float) -> Tensor:
    return (new < factor * old) & (old < factor * new)
