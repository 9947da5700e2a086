"""A rate's sums over many rows, and the bounds that follow from them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..bounds import corner_risks, mean_limits, share_limits
from .rate import Rate

Array = NDArray[Any]
Totals = dict[int, Array]  # for each group, the fields of `Sums` by classes


class Sums(NamedTuple):
    """Groups by classes, of values that are scaled to [0, 1]."""

    rows: Array
    total: Array
    squares: Array
    possible_rows: Array
    usual_total: Array
    like_logits: Array


@torch.no_grad()
def totals_of(rate: Rate, output: object, most_rows: int | None) -> Totals:
    cells, group = rate.read(output, checked=True)
    if most_rows is not None and len(group) > most_rows:
        raise ValueError(
            f"A rate has {len(group):,} entries for a batch of {most_rows:,} rows. The tokens or pixels of "
            "one row are not independent, so no bound would hold. Limit rates.mean of a value for each row, "
            "or set confidence=None to judge the value alone."
        )
    low, high = rate.range or (0.0, 1.0)
    values, counts = (cells.values.cpu().double() - low) / (high - low), cells.counts.cpu().double()
    usual = torch.full_like(values, torch.nan) if cells.usual is None else cells.usual.cpu()
    logits = torch.ones_like(values) if cells.like_probability is None else ~cells.like_probability.cpu()
    parts = torch.stack(
        [counts, values * counts, values**2 * counts, cells.may_count.cpu(), usual, logits], 1
    )
    ids, index = group.cpu().unique(return_inverse=True)
    sums = parts.new_zeros(len(ids), *parts.shape[1:]).index_add_(0, index, parts)
    return dict(zip(ids.tolist(), sums.numpy(), strict=True))


def merged(parts: Iterable[Totals]) -> Totals:
    whole: Totals = {}
    for part in parts:
        whole |= {group: whole.get(group, 0.0) + sums for group, sums in part.items()}
    return whole


def ends_of(rate: Rate, sums: Sums, pairs: tuple[Array, Array], risk: float | None, exact: bool) -> Array:
    """The value, its lower end and its upper end, by groups or `pairs` of them by classes.

    The true worst group or pair is fixed, though unknown. So the worst of these bounds holds at the full
    confidence, with no union bound. A rate of no rows has the value NaN, and may be anything.
    The ends that do not decide are not corrected for the number of pairs.
    """
    least, most = rate.range or (0.0, 1.0)
    rows, total, squares = (each[..., None] for each in sums[:3])
    with np.errstate(all="ignore"):
        value = total / rows
        if risk is None:
            low, high = np.where(rows > 0, value, 0.0), np.where(rows > 0, value, 1.0)
        else:
            risks = corner_risks(risk, exact=exact) if rate.across in ("gap", "ratio") else risk
            is_share = rate.range is None
            low, high = (
                share_limits(total, rows, risks) if is_share else mean_limits(total, squares, rows, risks)
            )
        value, low, high = (least + (most - least) * each for each in (value, low, high))
        if rate.across in ("gap", "ratio"):
            compare, (a, b) = np.subtract if rate.across == "gap" else np.divide, pairs
            value = compare(value[a], value[b])
            low, high = compare(low[a], high[b, :, ::-1]), compare(high[a], low[b, :, ::-1])
            low, high = np.nan_to_num(low), np.nan_to_num(high, nan=np.inf)  # a ratio of 0 / 0
    ends = np.stack([value[..., 0], low.min(-1), high.max(-1)])
    return np.full_like(ends, np.nan) if np.isnan(total).any() else ends


def at_best(rate: Rate, sums: Sums, is_floor: bool, factor: float) -> Sums:
    """The sums of the model that needs the fewest rows, on `factor` times as many.

    Saying no to all would close any gap. So where the labels tell, a gap's model says yes half as often as
    they do, and a ratio's twice as often.
    """
    rows, share = factor * sums.possible_rows, np.full(sums.rows.shape[1], float(is_floor))
    if rate.across in ("gap", "ratio") and not np.isnan(sums.usual_total).any():
        share = (sums.usual_total.sum(0) / sums.rows.sum(0) * (2 if is_floor else 0.5)).clip(max=1)
    return sums._replace(rows=rows, total=share * rows, squares=share * rows, possible_rows=rows)
