"""What classifiers that are really trained achieve, on rows that they did not learn from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from lagopt import Estimate, RandomStream
from lagopt.threads import one_thread

from .._rowwise import RowWise
from .histograms import ratio
from .probes import Trees, fitting_and_stopping
from .sample import Sample, log_shares
from .separation import gap_reached, guess_groups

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
    parity_ratio: float


class Gaps(NamedTuple):
    """A gap is the largest difference between two groups in how often they get any one decision.

    Within a class of y, only the groups that have rows of it are compared. With no two such groups there is
    no gap: that class is left out, and a figure with nothing left is NaN.

    Attributes:
        parity: The gap over all rows.
        odds: The largest of the gaps within each class of y, as in fairlearn.
        odds_sum: Their sum, as in Song et al. (2019).
        opportunity: The gap within the positive class.
        parity_ratio: The least ratio of two groups' rates of any one decision, a rejection as much as a
            selection. The four-fifths rule asks for 0.8.
    """

    parity: float
    odds: float = math.nan
    odds_sum: float = math.nan
    opportunity: float = math.nan
    parity_ratio: float = math.nan


class Comparison(NamedTuple):
    """`blind` is a classifier that sees nothing, and always says the commonest class."""

    raw: Scores
    z: Scores
    blind: Scores


class Predictions(NamedTuple):
    """Each classifier's log-probabilities, rows by classes."""

    raw: Tensor
    z: Tensor
    blind: Tensor

    def scored(self, rows: Versions, positive: int) -> Comparison:
        """Each row is given its likeliest class."""
        return Comparison(*(_scores(logits, rows, positive) for logits in self))


def compare(learning: Versions, scoring: Versions, positive: int, seed: int) -> Comparison:
    return predict(learning, scoring, positive, seed).scored(scoring, positive)


@one_thread()
def predict(learning: Versions, scoring: Versions, positive: int, seed: int) -> Predictions:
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
    return Predictions(logits[0], logits[1], log_prior[no_stratum])


def widest_gap(rows: Sample, confidence: float) -> Estimate:
    """The gap that a classifier reaches when it tries to split two groups of one stratum."""
    return gap_reached(guess_groups(rows), confidence)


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
        parity_ratio=gaps.parity_ratio,
    )


def gaps_of(decision: Tensor, group: Tensor, target: Tensor | None = None, positive: int = 1) -> Gaps:
    """Decisions, groups and true classes are each numbered from 0."""
    parity = _gap(decision, group)
    parity_ratio = math.nan if math.isnan(parity) else ratio(_counts(decision, group)[None].numpy())
    if target is None:
        return Gaps(parity, parity_ratio=parity_ratio)
    within = {int(each): _gap(decision[target == each], group[target == each]) for each in target.unique()}
    known = [gap for gap in within.values() if not math.isnan(gap)] or [math.nan]
    return Gaps(parity, max(known), sum(known), within.get(positive, math.nan), parity_ratio)


def _gap(decision: Tensor, group: Tensor) -> float:
    counts = _counts(decision, group)
    if len(counts) < 2:
        return math.nan
    rates = counts / counts.sum(1, keepdim=True)
    return float((rates.amax(0) - rates.amin(0)).max())


def _counts(decision: Tensor, group: Tensor) -> Tensor:
    """The groups that have rows, by decisions."""
    groups, place = group.unique(return_inverse=True)
    counts = torch.zeros(len(groups), int(decision.max()) + 1, dtype=torch.float64)
    return counts.index_put_((place, decision), counts.new_ones(()), accumulate=True)
