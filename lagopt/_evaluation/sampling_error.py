"""How far a constraint's value may lie from that on all rows like these. No interval here is exact."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from scipy.special import stdtrit
from torch import Tensor

from .._batches import SHAPE_ERRORS, count_rows, rows_at
from .._protocols import Estimate, Measurement
from .._solution import on_cpu

_ALIKE_ENOUGH = 8  # resamples that all give the value itself show that it does not depend on the rows
_MOST_PARTS = 32


def resamples(rows: int) -> Iterator[Tensor]:
    """The same each time, so that two checks differ by the model alone."""
    generator = torch.Generator().manual_seed(0)
    while True:
        yield torch.randint(rows, (rows,), generator=generator)


def bootstrap(
    value: Tensor, on_rows: Callable[[Tensor], Tensor], rows: int, count: int, confidence: float
) -> Estimate | None:
    """Each end is the further of the percentile and of value -+ t * (the resamples' standard deviation).

    The first alone gives a maximum no room, and the second too little to an absolute value near 0. A resample
    that is NaN, as when it has lost a rare group, may be anything.
    """
    centre, found = on_cpu(value), []
    for _, index in zip(range(count), resamples(rows), strict=False):
        found.append(on_cpu(on_rows(index)))
        if len(found) == _ALIKE_ENOUGH and all(are_alike(centre, each) for each in found):
            return None
    draws = torch.stack(found)
    spread = ((draws - draws.nanmean(0)).square().nanmean(0) * count / (count - 1)).sqrt()
    width, rank = float(stdtrit(count - 1, confidence)) * spread, max(1, round((1 - confidence) * count))
    lowest, highest = (
        sign * (sign * draws).nan_to_num(torch.inf, torch.inf).topk(rank, 0).values[-1] for sign in (-1, 1)
    )
    return Estimate(centre, torch.fmin(centre - width, lowest), torch.fmax(centre + width, highest))


def are_alike(one: Tensor, other: Tensor) -> bool:
    """Within the rounding of a sum in another order."""
    return torch.allclose(on_cpu(one), on_cpu(other), rtol=1e-6, atol=0.0, equal_nan=True)


@dataclass
class MeanError:
    """The standard error of a mean over batches, from running sums that keep no output.

    A batch of n rows with the mean m is cut into random parts, whose means give its rows' variance v. Then

        variance of the whole mean M = sum over batches of (n v + n (m - M)^2) / (all rows)^2

    which holds however the rows are sorted. A batch that cannot be cut counts as one row: n^2 (m - M)^2.
    """

    batches: int = 0
    sums: Tensor | float = 0.0

    def add(self, found: Measurement, term: Callable[[Any], Measurement] | None, output: object) -> None:
        self.batches += 1
        rows, mean = _rows_and_mean(found)
        variance = freedom = torch.zeros_like(mean)
        with suppress(*SHAPE_ERRORS):
            # Many batches need few parts each, and a first one that is the only one needs many.
            count = min(count_rows(output), max(2, _MOST_PARTS // self.batches))
            if term is not None and count > 1:
                variance, freedom = _within(term, output, count, rows, mean)
        weight = torch.where(freedom > 0, rows, rows**2)
        parts = [rows, rows * mean, rows * variance, weight, weight * mean, weight * mean**2]
        self.sums = self.sums + torch.stack([*parts, rows**2 / (freedom + 1)])

    def __add__(self, other: "MeanError") -> "MeanError":
        return MeanError(self.batches + other.batches, self.sums + other.sums)

    def estimate(self, value: Tensor, confidence: float) -> Estimate | None:
        assert isinstance(self.sums, Tensor)
        rows, total, within, weight, first, second, unevenness = self.sums
        mean, centre = total / rows, on_cpu(value)
        between = second - 2 * mean * first + mean**2 * weight
        # Where all batches are equal, rounding leaves a trace.
        error = (within + between.masked_fill(between < 1e-12 * second, 0.0)).sqrt() / rows
        if not (error > 0).any():
            return None
        freedom = (rows**2 / unevenness - 1).nan_to_num(1.0).clamp(min=1.0)
        width = torch.as_tensor(stdtrit(freedom.numpy(), confidence)) * error
        return Estimate(centre, centre - width, centre + width)


def _rows_and_mean(found: Measurement) -> tuple[Tensor, Tensor]:
    assert found.rows is not None
    rows = on_cpu(found.rows).expand(found.value.shape)
    return rows, torch.where(rows > 0, on_cpu(found.value), 0.0)


def _within(
    term: Callable[[Any], Measurement], output: object, count: int, rows: Tensor, mean: Tensor
) -> tuple[Tensor, Tensor]:
    """The variance of a batch's rows and its degrees of freedom, or zeros if the parts do not add up."""
    order = torch.randperm(count_rows(output), generator=torch.Generator().manual_seed(count))
    parts = (_rows_and_mean(term(rows_at(output, index))) for index in order.tensor_split(count))
    sizes, means = map(torch.stack, zip(*parts, strict=True))
    freedom, squares = (sizes > 0).sum(0).double() - 1, (sizes * (means - mean) ** 2).sum(0)
    missed = (sizes * (means - mean)).sum(0).abs()
    adds_up = torch.isclose(sizes.sum(0), rows) & (missed <= 1e-2 * (sizes * means.abs()).sum(0))
    # Equal parts may come of a term that reads a hook's activation, and not its argument.
    usable = adds_up & (freedom > 0) & (squares > 0)
    return torch.where(usable, squares / freedom, 0.0), torch.where(usable, freedom, 0.0)
