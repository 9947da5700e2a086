"""The violation that still counts as met, for a constraint that declares no tolerance."""

from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._layout import Layout
from .algorithm import Algorithm
from .point import Point
from .precision import Precision
from .vectors import standard_normal

# Sampled moves are this many times w, so that the terms' rounding does not swamp their effect.
_SAMPLE_DISTANCE = 100.0
_SHARE_OF_LIMIT = 1e-3

Vector = TypeVar("Vector", Tensor, NDArray[Any])


def allowed_move(size: Vector, free: Vector, precision: Precision, smallest: float) -> Vector:
    """w, for variables of this `size`."""
    rounding = 4 * precision.eps * size.clip(max=precision.largest)
    move: Vector = precision.feasibility * size.clip(smallest, 1.0) * free + rounding
    return move


def largest_default(layout: Layout) -> Tensor:
    """The cap on the default tolerance in a verdict. Without it, twice a tiny limit could count as met."""
    return (_SHARE_OF_LIMIT * layout.limit.abs()).masked_fill(layout.limit == 0, torch.inf)


def default_tolerance(algorithm: Algorithm, point: Point) -> Tensor:
    """For each entry, its change when the variables move by w, plus its limit's rounding:

        tolerance = || gradient * w || + 4 eps |limit|
        w = feasibility * clamp(|x|, smallest, 1) + 4 eps min(|x|, largest)

    A variable on a bound is exactly where it should be, so its w is the second term alone.
    """
    problem = algorithm.problem
    precision, size = problem.precision, point.x.abs()
    free = (problem.lower < point.x) & (point.x < problem.upper)
    w = allowed_move(size, free, precision, precision.smallest)
    tolerance = algorithm.row_norms(point, w, _SAMPLE_DISTANCE)
    if (free & (size < precision.smallest)).any() and (point.violation.abs() <= tolerance).any():
        # Near the 0 of a logarithm or a root, the gradient is huge but holds only over a tiny distance,
        # so the tolerance would be too loose. A secant is far flatter there, which shows those entries.
        distance = 0.01 / precision.feasibility
        steps = [distance * w * standard_normal(w, seed) for seed in range(2)]
        ends = torch.stack([problem.values_at(point.x + step) for step in (*steps, -steps[0])])
        change = (ends - point.values).abs().amax(dim=0)
        singular = ~change.isfinite() | (30 * change < distance * tolerance)
        if singular.any():
            unclamped = allowed_move(size, free, precision, smallest=0.0)
            strict = algorithm.row_norms(point, unclamped, _SAMPLE_DISTANCE)
            tolerance = torch.where(singular, strict, tolerance)
    return tolerance + 4 * precision.eps * problem.layout.limit.abs()
