"""Finite-sample confidence limits, for rows that were drawn independently and steered nothing.

Each end fails with probability at most `risk`, whatever the number of rows. All arguments broadcast.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import betaincinv, ndtr, ndtri

__all__ = ["corner_risks", "mean_limits", "share_limits"]

_ANGLES = (np.arange(8) + 0.5) * np.pi / 16


def share_limits(yes: ArrayLike, rows: ArrayLike, risk: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Clopper and Pearson's lower and upper limit of a share. With no rows they are 0 and 1.

    >>> [round(float(end), 3) for end in share_limits(0, 100, 0.05)]
    [0.0, 0.03]
    """
    yes, risk = np.asarray(yes), np.asarray(risk)
    no = (np.asarray(rows) - yes).clip(min=0)
    low = np.where(yes > 0, betaincinv(yes.clip(min=1e-9), no + 1, risk), 0.0)
    high = np.where(no > 0, betaincinv(yes + 1, no.clip(min=1e-9), 1 - risk), 1.0)
    return low, high


def mean_limits(
    total: ArrayLike, squares: ArrayLike, rows: ArrayLike, risk: ArrayLike
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The limits of the mean of values in [0, 1], from their sum and the sum of their squares.

    With n rows, a sample variance v and r = risk / 2, the half-width is the smaller of Hoeffding's and of
    Maurer and Pontil's (2009):

        sqrt(ln(1 / r) / 2n)        sqrt(2 v ln(2 / r) / n) + 7 ln(2 / r) / 3(n - 1)
    """
    n, log = np.asarray(rows).clip(min=1e-9), np.log(2 / np.asarray(risk))
    mean, spare = np.asarray(total) / n, (n - 1).clip(min=1e-9)
    variance = (np.asarray(squares) - n * mean**2).clip(min=0) / spare
    bernstein = np.sqrt(2 * variance * (log + np.log(2)) / n) + 7 * (log + np.log(2)) / (3 * spare)
    width = np.minimum(np.sqrt(log / (2 * n)), bernstein)
    return (mean - width).clip(min=0), (mean + width).clip(max=1)


@cache
def corner_risks(risk: float, *, exact: bool = True) -> NDArray[Any]:
    """Risks at which to take the limits of two groups, for a bound on their difference or their ratio.

    Take the first group's upper limits at these risks, and the second's lower limits at the same in reverse
    order. Except with probability `risk`, both hold at one of these corners, so the worst corner is a bound.
    The groups' p-values are independent: the corners lie on a quarter circle of their normal scores, and the
    rectangles under them cover 1 - risk. That is tighter than giving each group half the risk.

    Args:
        exact: If false, the circle has the radius of one normal score. That is about a quarter narrower, and
            right only for many rows.
    """

    def uncovered(radius: float) -> float:
        first = ndtr(radius * np.sin(_ANGLES))
        return float(1 - np.diff(first, prepend=0.0) @ first[::-1])

    radius = brentq(lambda radius: uncovered(radius) - risk, 0.0, 10.0) if exact else -ndtri(risk)
    risks: NDArray[Any] = ndtr(-radius * np.sin(_ANGLES))
    return risks
