"""The widest gap and the least ratio that a classifier reaches when it tries to tell the groups apart."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lagopt import Estimate

from .._features import membership
from .intervals import mean_with_interval, rate_with_margins
from .lookup import Lookup
from .probes import MOST_ROWS, Net, Probe, Trees, fitting_and_stopping
from .sample import Sample, log_shares

_UNKNOWN = Estimate(math.nan, 0.0, 1.0)
_SHARES_UNDER_A_CUT = np.array([0.5, 0.05, 0.2, 0.8, 0.95])  # The median comes first.


class Guesses(NamedTuple):
    """A probe's ln p(group | z) - ln p(group), for one row of each person that it did not learn from."""

    rows: Sample
    log_ratios: Tensor
    shape: tuple[int, int]
    logits: Tensor


@torch.no_grad()
def guess_groups(rows: Sample, *, trees_only: bool = False, regularised: bool = False) -> Guesses | None:
    """Learn from half of the persons, and guess for the others. None if they are too few."""
    if len(rows.person.unique()) < 8:
        return None
    learns = rows.folds(2) == 0
    learning, scoring = rows[learns], rows[~learns].one_row_a_person().at_most(MOST_ROWS)
    log_prior = log_shares(membership.counts(learning.group, None, learning.stratum, rows.shape))
    log_prior = log_prior.to(rows.mean.device)
    parts = fitting_and_stopping(learning)
    probe: Probe = Trees(*parts, log_prior, regularised=regularised)
    if not trees_only:
        probe = Lookup([probe, Net(*parts, log_prior, regularised=regularised)], *parts, log_prior)
    logits = probe.logits(scoring.mean, scoring.stratum)
    return Guesses(scoring, logits - log_prior[scoring.stratum], rows.shape, logits)


def leakage_reached(guesses: Guesses | None, confidence: float) -> Estimate:
    """The mean gain over the scored rows' own shares of the groups, which no guess without z can beat."""
    if guesses is None:
        return _UNKNOWN
    rows = guesses.rows
    blind = log_shares(membership.counts(rows.group, None, rows.stratum, guesses.shape))[rows.stratum]
    gains = (guesses.logits.log_softmax(1) - blind).gather(1, rows.group[:, None])[:, 0]
    return mean_with_interval(gains, rows.person, confidence)


def gap_reached(guesses: Guesses | None, confidence: float) -> Estimate:
    """The gap of saying yes where z is likelier in one group of a stratum than in another.

    The pair with the highest lower end is reported. The pairs share the risk.
    """
    if guesses is None or not len(gaps := _gaps(guesses, 1 - confidence, shares_risk=True)):
        return _UNKNOWN
    gap, low, high = gaps[gaps[:, 1].argmax()]
    return Estimate(max(0.0, gap), max(0.0, low), min(1.0, high))


def gap_at_most(guesses: Guesses, exists: NDArray[np.bool_], confidence: float) -> Estimate:
    """The same, with an upper end that covers every pair. `exists` marks the strata's groups that count."""
    rows, found = guesses.rows, gap_reached(guesses, confidence)
    is_scored = membership.counts(rows.group, None, rows.stratum, guesses.shape).cpu().numpy() > 0
    if not len(gaps := _gaps(guesses, 1 - confidence, shares_risk=False)):
        return _UNKNOWN
    high = 1.0 if (exists & ~is_scored).any() else min(1.0, gaps[:, 2].max())
    return Estimate(max(0.0, gaps[:, 0].max()), found.low, high)


def _gaps(guesses: Guesses, risk: float, *, shares_risk: bool) -> NDArray[Any]:
    """Pairs by the gap, its lower end and its upper end."""
    scoring, log_ratios, (n_strata, n_groups), _ = guesses
    # For rows of group a, how many look more like a than like b; and the same with a tie counted for a.
    cell = (scoring.stratum * n_groups + scoring.group).cpu()
    lead = (log_ratios.gather(1, scoring.group[:, None]) - log_ratios).cpu()
    zeros = torch.zeros(n_strata * n_groups, n_groups, dtype=torch.float64)
    wins, not_lost = (zeros.index_add(0, cell, each.double()).numpy() for each in (lead > 0, lead >= 0))
    sizes = cell.bincount(minlength=n_strata * n_groups).numpy()
    stratum, a, b = np.nonzero(np.triu(np.ones((n_strata, n_groups, n_groups)), 1))
    first, second = stratum * n_groups + a, stratum * n_groups + b
    seen = (sizes[first] > 0) & (sizes[second] > 0)
    a, b, first, second = a[seen], b[seen], first[seen], second[seen]
    risk /= max(len(a), 1) if shares_risk else 1
    rate_a, under_a, over_a = rate_with_margins(wins[first, b], sizes[first], risk)
    rate_b, under_b, over_b = rate_with_margins(sizes[second] - not_lost[second, a], sizes[second], risk)
    gap = rate_a - rate_b
    # A classifier that does worse than chance is no evidence that the gap is small.
    low, high = gap - np.hypot(under_a, over_b), gap.clip(min=0.0) + np.hypot(over_a, under_b)
    return np.column_stack([gap, low, high])


def ratio_reached(guesses: Guesses | None, confidence: float) -> Estimate:
    """The least ratio of two groups' rates, among the decisions on either side of a few cuts of each guess.

    The decision with the lowest upper end is reported, and all rates share the risk. A decision that nearly
    everyone gets has a narrow interval and shows nothing. So the lower end also covers the cuts at the
    median, and the ratio measured at every cut.
    """
    if guesses is None:
        return _UNKNOWN
    group, n_groups = guesses.rows.group.cpu().numpy(), guesses.shape[1]
    scores = guesses.log_ratios.cpu().double().numpy().T[: 1 if n_groups == 2 else None]
    places_cuts = torch.randperm(len(group)).numpy() % 10 == 0
    group = group[~places_cuts]
    sizes = np.bincount(group, minlength=n_groups)
    if n_groups < 2 or not sizes.all():
        return _UNKNOWN
    over = np.array(
        [
            [
                np.bincount(group[each[~places_cuts] > cut], minlength=n_groups)
                for cut in _cuts(each[places_cuts])
            ]
            for each in scores
        ]
    )
    yes = np.concatenate([over, sizes - over])  # sides and scores, by cuts, by groups
    rate, to_low, to_high = rate_with_margins(yes, sizes, (1 - confidence) / (2 * yes.size))
    lowest, highest = rate - to_low, rate + to_high
    is_made = yes.any(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(is_made, rate.min(-1) / rate.max(-1), 1.0)
        high = highest.min(-1) / lowest.max(-1)
    low = np.where(is_made, lowest.min(-1) / highest.max(-1), 1.0)
    best = high.argmin()
    least = min(low.flat[best], low[:, 0].min(), ratio.min())
    return Estimate(float(ratio.flat[best]), float(least), min(1.0, float(high.min())))


def _cuts(scores: NDArray[Any]) -> NDArray[Any]:
    """Between distinct scores, as near to the wanted shares as their ties allow."""
    values, counts = np.unique(scores, return_counts=True)
    if len(values) == 1:
        # Other rows may score on either side of the one value seen here.
        return np.where(_SHARES_UNDER_A_CUT < 0.5, np.nextafter(values, -np.inf), values)
    nearest = np.abs(counts.cumsum()[:-1, None] / len(scores) - _SHARES_UNDER_A_CUT).argmin(0)
    cuts: NDArray[Any] = (values[nearest] + values[nearest + 1]) / 2
    return cuts
