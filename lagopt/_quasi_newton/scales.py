"""The sizes of the variables and the terms near a point, and the tolerance that follows from them.

All are measured where the search is, never carried from the start, and grow in proportion to their term.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .point import Point
from .terms import Terms

_EXACT_ENTRIES = 16
_SAMPLES = 8


class Scales(NamedTuple):
    """`objective` and `rows` are how much each term changes when the variables change by `unit`."""

    unit: Tensor
    objective: float
    rows: Tensor


def norm(vector: Tensor) -> float:
    """The largest magnitude, and 0 for no entries."""
    return float(vector.abs().max()) if vector.numel() else 0.0


def scatter(like: Tensor, seed: int) -> Tensor:
    """Standard normal numbers that depend on `seed` alone, so that a resumed search draws the same."""
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed)).to(like)


def measured_scales(terms: Terms, point: Point, last: Point | None, old: Scales | None) -> Scales:
    """The scales at `point`. The `old` ones stay while roughly right, so that the penalties settle."""
    size = point.x.abs()
    if terms.dense:
        width = terms.upper - terms.lower
        unit = size.clamp(min=1.0).minimum(torch.where(width > 0, width, 1.0))
    else:
        # Uneven units would spoil the conditioning that a limited memory depends on.
        unit = torch.full_like(size, max(1.0, float(size.square().mean().sqrt())))
    if old is not None:
        unit = torch.where((unit < 3 * old.unit) & (old.unit < 3 * unit), old.unit, unit)

    objective = norm(point.objective_gradient * unit)
    if last is not None and (distance := norm((point.x - last.x) / unit)) > 0:
        # The gradient vanishes at an unconstrained minimum, where the curvature does not.
        bend = norm((point.objective_gradient - last.objective_gradient) * unit) / distance
        objective = max(objective, bend)
    rows = row_norms(terms, point, unit, terms.precision.probe).maximum(point.violation.abs())
    if old is None:
        if not rows.all():
            rows = torch.where(rows > 0, rows, _sampled_norms(terms, point, unit, 0.1))
        return Scales(unit, objective or abs(point.objective) or 1.0, torch.where(rows > 0, rows, 1.0))
    if not 0 < objective < torch.inf or objective / 3 < old.objective < 100 * objective:
        objective = old.objective
    elif objective < old.objective:
        objective *= 10  # The last step shows the curvature in one direction only.
    kept = (rows == 0) | ((rows < 3 * old.rows) & (old.rows < 3 * rows))
    return Scales(unit, objective, torch.where(kept, old.rows, rows))


def tolerance_at(terms: Terms, point: Point) -> Tensor:
    """The default for each entry: its change when the variables move by w, plus its limit's rounding.

        tolerance = || gradient * w || + 4 eps |limit|
        w = feasibility * clamp(|x|, smallest, 1) + 4 eps min(|x|, largest)

    A variable on a bound is exactly where it should be, and is allowed the rounding alone.
    """
    precision, size = terms.precision, point.x.abs()
    free = (terms.lower < point.x) & (point.x < terms.upper)
    play = precision.feasibility * size.clamp(precision.smallest, 1.0) * free
    play += 4 * precision.eps * size.clamp(max=precision.largest)
    return row_norms(terms, point, play, 100.0) + 4 * precision.eps * terms.layout.limit.abs()


def row_norms(terms: Terms, point: Point, weights: Tensor, reach: float) -> Tensor:
    """|| gradient * weights || for each entry; sampled at `reach * weights` if there are too many."""
    if terms.dense:
        return (point.jacobian * weights).square().sum(dim=1).sqrt().nan_to_num(0.0, 0.0)
    places = list(terms.layout.slices.values())
    many = [where.stop - where.start > _EXACT_ENTRIES for where in places]
    norms = _sampled_norms(terms, point, weights, reach) if any(many) else torch.zeros_like(point.values)
    for index, where in enumerate(places):
        if not many[index]:
            norms[where] = (point.rows(index + 1) * weights).norm(dim=1)
    return norms.nan_to_num(0.0, 0.0).masked_fill(terms.layout.off, 0.0)


def _sampled_norms(terms: Terms, point: Point, weights: Tensor, reach: float) -> Tensor:
    moved = (point.x + reach * weights * scatter(weights, seed) for seed in range(_SAMPLES))
    samples = torch.stack([terms.values_at(x) for x in moved]) - point.values
    samples = samples.masked_fill(~samples.isfinite(), torch.nan)
    # About their mean, because a bound lets the variables move one way only.
    spread = (samples - samples.nanmean(dim=0)).square().nanmean(dim=0).sqrt()
    return (spread / reach).nan_to_num(0.0, 0.0)
