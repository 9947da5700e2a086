"""From a rate's totals to its pieces' intervals, and from their result to that of the stated limit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtri
from torch import Tensor

from .._protocols import Estimate, Sense
from .._solution import ConstraintResult, on_cpu
from ..bounds import corner_risks
from .groups import FREE
from .pieces import Pieces
from .totals import Array, Sums, Totals, at_best, ends_of

_MOST_FACTOR = 1e9


def widening_of(pieces: Pieces, confidence: float) -> float:
    """A pair's exact interval over the approximate one that validation rows get."""
    exact, usual = (ndtri(corner_risks(1 - confidence, exact=each)[-1]) for each in (True, False))
    return float(exact / usual) if pieces.are_pairs else 1.0


def estimate_of(pieces: Pieces, totals: Totals, confidence: float | None, *, exact: bool) -> Estimate:
    """Each piece's value and interval. A rate of no rows takes the worse end as its value.

    An unused piece repeats the first used one, so that it cannot change the verdict.
    """
    sums = admitted(pieces, totals)
    value, low, high = _ends(pieces, sums, confidence, exact)
    value = np.where(np.isnan(value), high if pieces.sense is Sense.AT_MOST else low, value)
    if pieces.sense is Sense.EQUAL and not sums.rows[_used(pieces)].all():
        value = np.full_like(value, np.nan)
    ends = np.stack([value, low, high])
    if pieces.rate.across == "ratio":  # On the slack side it is bounded, as in training.
        ends = np.where(
            ends > 1, 1 + on_cpu(pieces.limit).clamp(min=0).numpy() * (1 - 1 / ends.clip(1)), ends
        )
    used = _used_entries(pieces)
    if used.any():
        ends[:, ~used] = ends[:, used][:, :1]
    else:
        ends[:] = np.nan  # One group has no gap.
    value, low, high = torch.from_numpy(ends).reshape(3, *pieces.shape)
    return Estimate(value, low, high)


def require_rows(
    pieces: Pieces, totals: Totals, rows: int, what: str, confidence: float | None, exact: bool
) -> None:
    """Refuse a limit that no model could show on these `rows`, which `what` names."""
    sums, limit, is_floor = admitted(pieces, totals), on_cpu(pieces.limit), pieces.sense is Sense.AT_LEAST
    if limit.isinf().all():
        return
    lacking = sums.possible_rows == 0
    if not pieces.are_pairs:
        lacking &= limit.isfinite().expand(pieces.shape).reshape(lacking.shape).numpy()
    for slot in np.nonzero(lacking.any(1))[0]:
        of_group = f" of group {int(pieces.slots[slot])}" if pieces.rate.across else ""
        raise ValueError(f"'{pieces.name}' cannot be judged: {what} has no row{of_group} that counts for it.")
    if confidence is None or pieces.sense is Sense.EQUAL:
        return

    def excess(log_factor: float) -> float:
        best = at_best(pieces.rate, sums, is_floor, math.exp(log_factor))
        end = torch.from_numpy(_ends(pieces, best, confidence, exact)[1 if is_floor else 2])
        past = (end.reshape(pieces.shape) - limit) * (-1 if is_floor else 1)
        return float(past.max()) - (pieces.tolerance or 0.0)

    if excess(0.0) <= 0:
        return
    remedy = "No number of rows would do"
    if excess(most := math.log(_MOST_FACTOR)) < 0:
        needed = math.ceil(rows * math.exp(brentq(excess, 0.0, most)))
        remedy = f"It needs at least {needed:,} such rows, and several times as many to pass with ease"
    raise ValueError(
        f"'{pieces.name}' cannot be shown at {confidence * 100:.6g}% confidence on the {rows:,} rows of "
        f"{what}. {remedy}. Loosen the limit, or set confidence=None to judge the value alone."
    )


def summary_of(pieces: Pieces, result: ConstraintResult) -> ConstraintResult:
    """The pieces' result as that of the stated limit: a gap or a ratio is its worst pair's."""
    if pieces.rate.across is None:
        return result
    used = torch.from_numpy(_used_entries(pieces))

    def reduced(values: Any, *, adds: bool = False) -> Any:
        if not isinstance(values, Tensor):
            return values
        if not pieces.are_pairs:
            return values[pieces.slots[:-1].argsort()[: int(used.sum())].to(values.device)]
        values = values[used.to(values.device)] if used.any() else values
        is_gap = pieces.rate.across == "gap"
        found = values.sum(0) if adds else values.amax(0).relu() if is_gap else values.amin(0).clamp(max=1)
        return found if found.dim() else float(found)

    estimate = result.estimate and Estimate(*map(reduced, result.estimate[:3]))
    return replace(
        result,
        value=reduced(result.value),
        bound=reduced(result.bound),
        multiplier=reduced(result.multiplier, adds=True),
        tolerance=reduced(result.tolerance),
        estimate=estimate,
    )


def admitted(pieces: Pieces, totals: Totals) -> Sums:
    """The totals by slots. A new group gets one."""
    pieces.admit(sorted(totals))
    none = np.zeros((len(Sums._fields), pieces.running.shape[-1]))
    sums = Sums(*np.stack([totals.get(group, none) for group in pieces.slots[:-1].tolist()], 1))
    pieces.has_probabilities = not sums.like_logits.any()
    return sums


def _ends(pieces: Pieces, sums: Sums, confidence: float | None, exact: bool) -> Array:
    return ends_of(pieces.rate, sums, pieces.pairs, None if confidence is None else 1 - confidence, exact)


def _used(pieces: Pieces) -> Array:
    return (pieces.slots[:-1] != FREE).cpu().numpy()


def _used_entries(pieces: Pieces) -> Array:
    used = _used(pieces)
    return used[pieces.pairs[0]] & used[pieces.pairs[1]] if pieces.are_pairs else used
