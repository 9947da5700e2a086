"""What classifiers that are really trained achieve, on rows that they did not learn from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import roc_auc_score
from torch import Tensor

from lagopt import Estimate, RandomStream

from .._features import membership
from .._rowwise import RowWise
from .lookup import Lookup
from .probes import MOST_ROWS, Net, Trees, fitting_and_stopping
from .sample import Sample, log_shares

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Versions(RowWise):
    """The same rows as the raw table and as z. `target` is the class that a classifier is to predict."""

    raw: Tensor
    z: Tensor
    target: Tensor
    group: Tensor
    person: Tensor


class Scores(NamedTuple):
    """A figure that the rows cannot give is NaN. With over two classes, `auc` is the positive one's."""

    accuracy: float
    balanced_accuracy: float
    auc: float
    parity_gap: float
    odds_gap: float
    opportunity_gap: float


class Gaps(NamedTuple):
    """A gap is the largest difference between two groups in how often they get any one decision.

    Within a class of y, only the groups that have rows of it are compared. With no two such groups there is
    no gap: that class is left out, and a figure with nothing left is NaN.

    Attributes:
        parity: The gap over all rows.
        odds: The largest of the gaps within each class of y, as in fairlearn.
        odds_sum: Their sum, as in Song et al. (2019).
        opportunity: The gap within the positive class.
    """

    parity: float
    odds: float = math.nan
    odds_sum: float = math.nan
    opportunity: float = math.nan


class Comparison(NamedTuple):
    """`blind` is a classifier that sees nothing, and always says the commonest class."""

    raw: Scores
    z: Scores
    blind: Scores


def compare(learning: Versions, scoring: Versions, positive: int, seed: int) -> Comparison:
    """Train the same boosted trees on each version, as a vendor would: for accuracy alone."""
    n_classes = 1 + max(int(learning.target.max()), int(scoring.target.max()), positive)
    log_prior = log_shares(learning.target.bincount(minlength=n_classes)[None])
    no_stratum = torch.zeros_like(scoring.target)
    logits = []
    for seen, unseen in ((learning.raw, scoring.raw), (learning.z, scoring.z)):
        with RandomStream(seed, _CPU):
            rows = Sample(
                seen,
                torch.zeros_like(seen),
                learning.target,
                torch.zeros_like(learning.target),
                learning.person,
            )
            logits.append(Trees(*fitting_and_stopping(rows), log_prior).logits(unseen, no_stratum))
    return Comparison(*(_scores(each, scoring, positive) for each in (*logits, log_prior[no_stratum])))


@torch.no_grad()
def widest_gap(rows: Sample, confidence: float) -> Estimate:
    """The gap that a classifier reaches when it tries to split two groups of one stratum.

    It learns from half of the persons, and says yes where z is likelier in one group than in the other. On
    the other half, the pair with the highest lower end is reported. The pairs share the risk.
    """
    if len(rows.person.unique()) < 8:
        return Estimate(math.nan, 0.0, 1.0)
    n_strata, n_groups = rows.shape
    learns = rows.folds(2) == 0
    learning, scoring = rows[learns], rows[~learns].one_row_a_person().at_most(MOST_ROWS)
    log_prior = log_shares(membership.counts(learning.group, None, learning.stratum, rows.shape))
    log_prior = log_prior.to(rows.mean.device)
    parts = fitting_and_stopping(learning)
    probe = Lookup([Trees(*parts, log_prior), Net(*parts, log_prior)], *parts, log_prior)
    log_ratios = probe.logits(scoring.mean, scoring.stratum) - log_prior[scoring.stratum]

    # For rows of group a, how many look more like a than like b; and the same with a tie counted for a.
    cell = (scoring.stratum * n_groups + scoring.group).cpu()
    lead = (log_ratios.gather(1, scoring.group[:, None]) - log_ratios).cpu()
    zeros = torch.zeros(n_strata * n_groups, n_groups, dtype=torch.float64)
    wins, not_lost = (zeros.index_add(0, cell, each.double()).numpy() for each in (lead > 0, lead >= 0))
    sizes = cell.bincount(minlength=n_strata * n_groups).numpy()
    stratum, a, b = np.nonzero(np.triu(np.ones((n_strata, n_groups, n_groups)), 1))
    first, second = stratum * n_groups + a, stratum * n_groups + b
    seen = (sizes[first] > 0) & (sizes[second] > 0)
    if not seen.any():
        return Estimate(math.nan, 0.0, 1.0)
    a, b, first, second = a[seen], b[seen], first[seen], second[seen]
    risk = (1 - confidence) / len(a)
    rate_a, under_a, over_a = _rate(wins[first, b], sizes[first], risk)
    rate_b, under_b, over_b = _rate(sizes[second] - not_lost[second, a], sizes[second], risk)
    gap = rate_a - rate_b
    # A classifier that does worse than chance is no evidence that the gap is small.
    low, high = gap - np.hypot(under_a, over_b), gap.clip(min=0.0) + np.hypot(over_a, under_b)
    best = low.argmax()
    return Estimate(max(0.0, gap[best]), max(0.0, low[best]), min(1.0, high[best]))


def _rate(yes: NDArray[Any], rows: NDArray[Any], risk: float) -> tuple[NDArray[Any], ...]:
    """A share, and how far its Clopper-Pearson limits lie under and over it."""
    low = np.where(yes > 0, stats.beta.ppf(risk, np.maximum(yes, 1), rows - yes + 1), 0.0)
    high = np.where(yes < rows, stats.beta.isf(risk, yes + 1, np.maximum(rows - yes, 1)), 1.0)
    return yes / rows, yes / rows - low, high - yes / rows


def _scores(logits: Tensor, rows: Versions, positive: int) -> Scores:
    decision = logits.argmax(1)
    right = (decision == rows.target).double()
    of_class = {int(each): rows.target == each for each in rows.target.unique()}
    gaps = gaps_of(decision, rows.group, rows.target, positive)
    has_both = positive in of_class and len(of_class) > 1
    return Scores(
        accuracy=float(right.mean()),
        balanced_accuracy=float(np.mean([float(right[members].mean()) for members in of_class.values()])),
        auc=float(roc_auc_score(of_class[positive], logits.softmax(1)[:, positive]))
        if has_both
        else math.nan,
        parity_gap=gaps.parity,
        odds_gap=gaps.odds,
        opportunity_gap=gaps.opportunity,
    )


def gaps_of(decision: Tensor, group: Tensor, target: Tensor | None = None, positive: int = 1) -> Gaps:
    """Decisions, groups and true classes are each numbered from 0."""
    parity = _gap(decision, group)
    if target is None:
        return Gaps(parity)
    within = {int(each): _gap(decision[target == each], group[target == each]) for each in target.unique()}
    known = [gap for gap in within.values() if not math.isnan(gap)] or [math.nan]
    return Gaps(parity, max(known), sum(known), within.get(positive, math.nan))


def _gap(decision: Tensor, group: Tensor) -> float:
    groups, place = group.unique(return_inverse=True)
    if len(groups) < 2:
        return math.nan
    counts = torch.zeros(len(groups), int(decision.max()) + 1, dtype=torch.float64)
    counts.index_put_((place, decision), counts.new_ones(()), accumulate=True)
    rates = counts / counts.sum(1, keepdim=True)
    return float((rates.amax(0) - rates.amin(0)).max())
