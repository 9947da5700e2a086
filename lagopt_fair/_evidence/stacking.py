"""Several guesses of the group, combined and calibrated by cross-fitting.

    log p(u | z) = log p(u) + sum over k of w_k (log guess_k(u | z) - log p(u)) + b_u + a constant

No weight w_k is negative. A guess that leaves its own row out counts one row too few in that row's group, and
a negative weight would read the group from this.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from .._features import membership
from .._precision import for_training
from .sample import Sample

_FOLDS = 5


@for_training()
def stacked(guesses: Sequence[Tensor], rows: Sample, log_prior: Tensor) -> Tensor:
    """Log shares, rows by groups. Each row's weights are fitted on the rows of other persons."""
    prior = log_prior[rows.stratum]
    log_ratios = torch.stack([guess - prior for guess in guesses])
    folds, result = rows.folds(_FOLDS), prior.clone()
    for fold in range(_FOLDS):
        inside = folds == fold
        weights = _fitted(log_ratios[:, ~inside], prior[~inside], rows[~inside])
        result[inside] = _combined(weights, log_ratios[:, inside], prior[inside])
    return result


def _combined(weights: Tensor, log_ratios: Tensor, prior: Tensor) -> Tensor:
    slopes, intercepts = weights[: len(log_ratios)], weights[len(log_ratios) :]
    logits: Tensor = prior + torch.tensordot(slopes, log_ratios, 1) + intercepts
    return logits.log_softmax(1)


def _fitted(log_ratios: Tensor, prior: Tensor, rows: Sample) -> Tensor:
    def loss_and_gradient(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        weights = log_ratios.new_tensor(point).requires_grad_()
        gains = membership.own(_combined(weights, log_ratios, prior) - prior, rows.group, rows.lean)
        # A standard normal prior keeps the weights finite where the rows are few.
        loss = (weights.square().sum() / 2 - gains.sum()) / len(rows)
        (gradient,) = torch.autograd.grad(loss, weights)
        return float(loss.detach()), gradient.cpu().double().numpy()

    bounds = [(0.0, np.inf)] * len(log_ratios) + [(-np.inf, np.inf)] * prior.shape[1]
    start = np.zeros(len(bounds))
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    return log_ratios.new_tensor(found.x)
