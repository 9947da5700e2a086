"""How far a constraint's value may lie from that on all rows like these. No interval here is exact."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from scipy.special import stdtrit
from torch import Tensor

from .._batches import SHAPE_ERRORS, count_rows, map_tensors, rows_at, tensors_in
from .._protocols import Estimate, Measurement
from .._solution import on_cpu
from ..bounds import share_limits

_ALIKE_ENOUGH = 8  # resamples that all give the value itself show that it does not depend on the rows
_MOST_PARTS, _FAR = 32, 3.0


def resamples(rows: int) -> Iterator[Tensor]:
    """In the rows' order, and the same each time, so that two checks differ by the model alone."""
    generator = torch.Generator().manual_seed(0)
    while True:
        counts = torch.randint(rows, (rows,), generator=generator).bincount(minlength=rows)
        yield torch.arange(rows).repeat_interleave(counts)


def _halves(rows: int) -> Iterator[Tensor]:
    """Each is followed by the other half. They vary as much as resamples do, and repeat no row."""
    generator = torch.Generator().manual_seed(0)
    while True:
        yield from (half.sort().values for half in torch.randperm(rows, generator=generator).tensor_split(2))


def bootstrap(
    value: Tensor, on_rows: Callable[[Tensor], Tensor], rows: int, count: int, confidence: float
) -> Estimate | None:
    """Each end is t deviations from the value: the resamples' own, or that of those on its side if larger.

    The first alone gives too little room to an absolute value near 0, and the second none to a maximum. A
    resample that fails, as when it has lost a rare group, may be anything. None means that no row matters.
    """
    centre = on_cpu(value)

    def drawn(index: Tensor) -> Tensor:
        with suppress(*SHAPE_ERRORS):
            if (found := on_rows(index)).shape == centre.shape:
                return on_cpu(found)
        return torch.full_like(centre, torch.nan)

    of_resamples, of_halves = map(drawn, resamples(rows)), map(drawn, _halves(rows))
    found = list(islice(of_resamples, _ALIKE_ENOUGH))
    if all(are_alike(centre, each) for each in found):
        # A maximum is in most resamples, but in only one of two halves.
        if all(are_alike(centre, each) or each.isnan().all() for each in islice(of_halves, 2)):
            return None
    elif all(each.isnan().all() for each in found):  # It takes no row twice, as a ratio of distances.
        found, of_resamples = [], of_halves
    draws = torch.stack([*found, *islice(of_resamples, count - len(found))])
    middle = draws.nanmean(0)
    spread = ((draws - middle).square().nanmean(0) * count / (count - 1)).sqrt()
    # Draws that are nowhere near the value have lost links between the rows, and show only the spread.
    draws = draws + torch.where((middle - centre).abs() > _FAR * spread, centre - middle, 0.0)
    has_failed = (~draws.isfinite()).double().mean(0) > 1 - confidence

    def end(side: int) -> Tensor:
        beyond = (draws - centre).masked_fill(side * (draws - centre) <= 0, torch.nan)
        deviation = torch.fmax(spread, beyond.square().nanmean(0).sqrt()).masked_fill(has_failed, torch.inf)
        return centre + side * float(stdtrit(count - 1, confidence)) * deviation

    return Estimate(centre, end(-1), end(1))


def of_unseen_events(value: Tensor, rows: Tensor, confidence: float) -> Estimate:
    """A share of exactly 0 or 1 has no spread to resample, and gets the exact limits of a share."""
    centre = on_cpu(value)
    ends = share_limits((centre * rows).clamp(min=0).numpy(), rows.numpy(), 1 - confidence)
    is_extreme = ((centre == 0) | (centre == 1)) & (rows > 0)
    low, high = (torch.where(is_extreme, torch.as_tensor(each), centre) for each in ends)
    return Estimate(centre, low, high)


def rows_that_count(term: Callable[[Any], Measurement], output: object, rows: int) -> Tensor:
    """Those that the surrogate has a gradient in: for a recall, the positives. Tokens add no rows."""
    with suppress(*SHAPE_ERRORS), torch.enable_grad():
        output = map_tensors(output, lambda it: it.detach().clone().requires_grad_(it.is_floating_point()))
        found = term(output)
        leaves = [each for each in tensors_in(output) if each.requires_grad and count_rows(each) >= rows]
        if found.surrogate is not None:
            slopes = torch.autograd.grad(found.surrogate.sum(), leaves, materialize_grads=True)
            counts = [min(rows, int(each.reshape(len(each), -1).any(1).sum())) for each in slopes]
            return torch.tensor(float(min(filter(None, counts), default=0)))
    return torch.tensor(0.0)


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
    is_count: bool = False  # It has a surrogate.

    def add(
        self,
        found: Measurement,
        term: Callable[[Any], Measurement] | None,
        output: object,
        most_rows: int | None,
    ) -> None:
        """`most_rows` is how many the batch can have. A term may state more, such as its tokens."""
        self.batches, self.is_count = self.batches + 1, found.surrogate is not None
        rows, mean = _rows_and_mean(found)
        variance = freedom = torch.zeros_like(mean)
        with suppress(*SHAPE_ERRORS):
            # Many batches need few parts each, and a first one that is the only one needs many.
            count = min(count_rows(output), max(2, _MOST_PARTS // self.batches))
            if term is not None and count > 1:
                variance, freedom = _within(term, output, count, rows, mean)
        weight = torch.where(freedom > 0, rows, rows**2)
        moments, unevenness = [weight * mean**power for power in range(3)], rows**2 / (freedom + 1)
        drawn = rows.clamp(max=most_rows or torch.inf)
        self.sums = self.sums + torch.stack([rows, rows * mean, rows * variance, *moments, unevenness, drawn])

    def __add__(self, other: "MeanError") -> "MeanError":
        return MeanError(
            self.batches + other.batches, self.sums + other.sums, self.is_count or other.is_count
        )

    def estimate(self, value: Tensor, confidence: float) -> Estimate:
        assert isinstance(self.sums, Tensor)
        rows, total, within, weight, first, second, unevenness, drawn = self.sums
        mean, centre = total / rows, on_cpu(value)
        between = second - 2 * mean * first + mean**2 * weight
        # Where all batches are equal, rounding leaves a trace.
        error = (within + between.masked_fill(between < 1e-12 * second, 0.0)).sqrt() / rows
        freedom = (rows**2 / unevenness - 1).nan_to_num(1.0).clamp(min=1.0)
        width = torch.as_tensor(stdtrit(freedom.numpy(), confidence)) * error
        _, low, high, _ = of_unseen_events(centre, drawn * (error == 0) * self.is_count, confidence)
        return Estimate(centre, low - width, high + width)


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
