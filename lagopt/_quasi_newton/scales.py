"""The sizes of the variables and the terms near a point, and the tolerance that follows from them.

All are measured where the search is, never carried from the start, and grow in proportion to their term.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .point import Point
from .terms import Terms

# Among many thousands of entries, fewer would leave some with a far too small norm, and so a stiff penalty.
_SAMPLES = 24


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
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32).to(
        like
    )


def unit_at(terms: Terms, x: Tensor) -> Tensor:
    """How far each variable has to move for the move to count as large."""
    if not terms.dense:
        # Uneven units would spoil the conditioning that a limited memory depends on.
        return x.square().mean().sqrt().clamp(min=1.0).expand_as(x)
    width = terms.upper - terms.lower
    return x.abs().clamp(min=1.0).minimum(torch.where(width > 0, width, 1.0))


def measured_scales(terms: Terms, point: Point, last: Point | None, old: Scales | None) -> Scales:
    """The scales at `point`. The `old` ones stay while roughly right, so that the penalties settle."""
    unit = unit_at(terms, point.x)
    if old is not None:
        unit = torch.where((unit < 3 * old.unit) & (old.unit < 3 * unit), old.unit, unit)

    objective = _objective_scale(terms, point, last, unit)
    # Where a gradient vanishes, as many do at a start of zeros, the distance to the limit stands in for it.
    # Later it is shared among the variables, or it would swamp the gradient of a mean.
    distance = point.violation.abs() / (1.0 if old is None else len(unit) ** 0.5)
    rows = row_norms(terms, point, unit, terms.precision.probe).maximum(distance)
    if old is None:
        if not rows.all():
            rows = torch.where(rows > 0, rows, _sampled_norms(terms, point, unit, 0.1))
        return Scales(unit, objective or abs(point.objective) or 1.0, torch.where(rows > 0, rows, 1.0))
    # One step shows the curvature in one direction only, and a high penalty costs a dense model little.
    slack = 10.0 if terms.dense else 1.0
    if not objective or objective / 3 < old.objective < 10 * slack * objective:
        objective = old.objective
    elif objective < old.objective:
        objective *= slack
    band = 3.0 if terms.dense else 1.5
    kept = (rows == 0) | ((rows < band * old.rows) & (old.rows < band * rows))
    return Scales(unit, objective, torch.where(kept, old.rows, rows))


def _objective_scale(terms: Terms, point: Point, last: Point | None, unit: Tensor) -> float:
    """From the gradient, and from the curvature, which does not vanish at an unconstrained minimum."""
    slope = norm(point.objective_gradient * unit)
    if not terms.dense:
        last = terms.at(point.x + terms.inwards(point.x, terms.precision.probe * unit * scatter(unit, 0)))
    bend = 0.0
    if last is not None and (distance := float(((point.x - last.x) / unit).norm())) > 0:
        bend = float(((point.objective_gradient - last.objective_gradient) * unit).norm()) / distance
    if not 0 < bend < torch.inf:
        return slope if slope < torch.inf else 0.0
    # A penalty far above the curvature is what slows a limited memory down.
    return max(bend, slope if terms.dense else 0.01 * slope)


def tolerance_at(terms: Terms, point: Point) -> Tensor:
    """The default for each entry: its change when the variables move by w, plus its limit's rounding.

        tolerance = || gradient * w || + 4 eps |limit|
        w = feasibility * clamp(|x|, smallest, 1) + 4 eps min(|x|, largest)

    A variable on a bound is exactly where it should be, and is allowed the rounding alone.
    """
    precision, size = terms.precision, point.x.abs()
    free = (terms.lower < point.x) & (point.x < terms.upper)
    rounding = 4 * precision.eps * size.clamp(max=precision.largest)
    play = precision.feasibility * size.clamp(precision.smallest, 1.0) * free + rounding
    tolerance = row_norms(terms, point, play, 100.0)
    if (free & (size < precision.smallest)).any() and (point.violation.abs() <= tolerance).any():
        # Next to the 0 of a logarithm or a root, a gradient holds over far less than `smallest` allows.
        # A chord shows that, and those entries count each variable at its true size.
        reach = 0.01 / precision.feasibility
        steps = [reach * play * scatter(play, seed) for seed in range(2)]
        ends = torch.stack([terms.values_at(point.x + step) for step in (*steps, -steps[0])])
        chord = (ends - point.values).abs().amax(dim=0)
        singular = ~chord.isfinite() | (30 * chord < reach * tolerance)
        if singular.any():
            strict = row_norms(terms, point, play.minimum(precision.feasibility * size + rounding), 100.0)
            tolerance = torch.where(singular, strict, tolerance)
    return tolerance + 4 * precision.eps * terms.layout.limit.abs()


def row_norms(terms: Terms, point: Point, weights: Tensor, reach: float) -> Tensor:
    """|| gradient * weights || for each entry; sampled at `reach * weights` if there are too many."""
    if terms.dense:
        return (point.jacobian * weights).square().sum(dim=1).sqrt().nan_to_num(0.0, 0.0)
    norms = (
        torch.zeros_like(point.values) if terms.few.all() else _sampled_norms(terms, point, weights, reach)
    )
    for index, where in enumerate(terms.layout.slices.values(), start=1):
        if terms.few[where.start]:
            norms[where] = (point.rows(index) * weights).norm(dim=1)
    return norms.nan_to_num(0.0, 0.0).masked_fill(terms.layout.off, 0.0)


def _sampled_norms(terms: Terms, point: Point, weights: Tensor, reach: float) -> Tensor:
    moved = (point.x + reach * weights * scatter(weights, seed) for seed in range(_SAMPLES))
    samples = torch.stack([terms.values_at(x) for x in moved]) - point.values
    samples = samples.masked_fill(~samples.isfinite(), torch.nan)
    # About their mean, because a bound lets the variables move one way only.
    spread = (samples - samples.nanmean(dim=0)).square().nanmean(dim=0).sqrt()
    return (spread / reach).nan_to_num(0.0, 0.0)
