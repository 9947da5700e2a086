"""A mean or a share over rows, with its sampling error."""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from lagopt import Estimate
from lagopt.bounds import share_limits

from .._precision import in_float64


def mean_with_interval(scores: Tensor, person: Tensor, confidence: float) -> Estimate:
    """Each end holds with the one-sided `confidence`. A person's rows count as one observation."""
    scores = in_float64(scores)
    persons, person_of_row = person.to(scores.device).unique(return_inverse=True)
    count, mean = len(persons), float(scores.mean())
    if count < 2:
        return Estimate(mean, -math.inf, math.inf)
    residuals = torch.bincount(person_of_row, weights=scores - mean)
    error = math.sqrt(float(residuals.square().sum()) * count / (count - 1)) / len(scores)
    half_width = float(stats.t.ppf(confidence, count - 1)) * error
    return Estimate(mean, mean - half_width, mean + half_width)


def rate_with_margins(yes: NDArray[Any], rows: NDArray[Any], risk: float) -> tuple[NDArray[Any], ...]:
    """A share, and how far its Clopper-Pearson limits lie under and over it."""
    low, high = share_limits(yes, rows, risk)
    return yes / rows, yes / rows - low, high - yes / rows
