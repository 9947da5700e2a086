"""Whether some further columns tell anything of the groups, beside z."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from .probes import Trees, fitting_and_stopping
from .sample import Sample

_FEWEST_ROWS = 16
_ENOUGH_FOR_TREES = 500


def tells_of_groups(rows: Sample, more: Tensor, risk: float) -> bool:
    """Trees learn the groups from both, on half of the rows, and score the others in pairs.

    If `more` is independent of the rows, a pair's score is as likely to rise as to fall when its two rows
    swap their `more`. So the sum of the falls, over the root of the sum of their squares, has about a
    normal tail whatever the trees learned.
    """
    if len(rows) < _FEWEST_ROWS or not more.shape[1]:
        return False
    both = Sample.of(torch.cat([rows.mean, more], dim=1), rows.group, rows.stratum)
    order = torch.randperm(len(rows))
    first, second = order[: len(rows) // 4 * 2].chunk(2)
    trees = Trees(*fitting_and_stopping(both[order[2 * len(first) :]]), rows.log_prior())

    def score(own: Tensor, other: Tensor) -> Tensor:
        logits = trees.logits(torch.cat([rows.mean[own], more[other]], dim=1), rows.stratum[own])
        return logits.log_softmax(1).gather(1, rows.group[own, None])

    falls = (score(first, first) - score(first, second)) + (score(second, second) - score(second, first))
    return bool(falls.sum() > stats.norm.isf(risk) * np.sqrt(float(falls.square().sum())))


def has_runs(group: NDArray[Any], risk: float) -> bool:
    """For too few rows to learn from: whether more neighbours are alike than in any of 1 / risk shuffles."""
    if len(group) >= _ENOUGH_FOR_TREES:
        return False
    shuffles = np.random.default_rng(0).permuted(np.tile(group, (round(1 / risk), 1)), axis=1)
    return bool((group[1:] == group[:-1]).sum() > (shuffles[:, 1:] == shuffles[:, :-1]).sum(1).max())
