"""Whether levels are of any use, going by the training rows' labels."""

import numpy as np
from scipy import stats

from ..._evidence.histograms import Array

_LEAST_SHARE = 0.2
_CHANCE = 1e-3


class Utility:
    """Compares levels with the score by the covariance of the label with their ranks.

    For two classes, that is in proportion to the AUC less 1/2.

    Args:
        score: Rows by the score's columns.
        truth: What each of those predicts: a number, or whether the row is of a class.
        classes: Each row's class, or its bin if the label is a number.
    """

    def __init__(self, score: Array, truth: Array, classes: Array) -> None:
        self.score, self.truth, self.classes = score, truth - truth.mean(0), classes
        self.of_score = float((stats.rankdata(score, axis=0) * self.truth).sum())

    def carries_nothing(self, levels: Array) -> bool:
        """Whether the levels keep under a fifth of what the score tells, or tell of the label by chance."""
        n_classes = int(self.classes.max()) + 1
        cells = np.bincount(levels * n_classes + self.classes, minlength=(levels.max() + 1) * n_classes)
        table = cells.reshape(-1, n_classes)
        table = table[table.any(1)][:, table.any(0)]
        if len(table) == 1 or self._of_levels(levels) <= _LEAST_SHARE * self.of_score:
            return True
        return bool(stats.chi2_contingency(table).pvalue > _CHANCE)

    def _of_levels(self, levels: Array) -> float:
        rows, total = np.bincount(levels), 0.0
        for score, truth in zip(self.score.T, self.truth.T, strict=True):
            order = (np.bincount(levels, score) / rows.clip(min=1)).argsort()
            middle_ranks = rows[order].cumsum() - rows[order] / 2
            total += middle_ranks @ np.bincount(levels, truth)[order]
        return float(total)
