"""The active set of a small, strictly convex quadratic programme, by non-negative least squares."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.optimize import nnls

from .arrays import largest
from .quadratic_programme import PrimalDual, QuadraticProgramme


def least_distance(programme: QuadraticProgramme) -> PrimalDual | None:
    """With H = L L' and z = L' d + L^-1 g, it is to minimise ||z|| subject to A z + b <= 0.

    The multipliers of that are in proportion to the u >= 0 that minimises ||A' u||^2 + (b' u - 1)^2
    (Lawson and Hanson, chapter 23). The result is None if the constraints conflict.
    """
    gradient, hessian, violation, jacobian, equality, slack, lower, upper, ridge, _ = programme
    size, entries, identity = len(gradient), len(violation), np.eye(len(gradient))
    factor, failed = dpotrf(hessian + ridge * identity, lower=True)
    rows = np.concatenate([jacobian, -jacobian, -identity, identity])
    offsets = np.concatenate(
        [violation - slack, np.where(equality, -violation - slack, -np.inf), lower, -upper]
    )
    finite = offsets > -np.inf
    if failed or not finite.any():
        return None
    normals = dtrtrs(factor, rows[finite].T, lower=True)[0]
    offsets = offsets[finite] - dtrtrs(factor, gradient, lower=True)[0] @ normals
    scale = largest(np.maximum(offsets, 0.0)) or 1.0
    target = np.zeros(size + 1)
    target[-1] = 1.0
    try:
        weights, residual = nnls(np.vstack([normals, offsets / scale]), target, maxiter=10 * len(rows))
    except (RuntimeError, ValueError):  # It ran out of iterations, or an entry overflowed.
        return None
    if residual < 1e-8:
        return None
    active = np.zeros(len(rows), dtype=bool)
    active[finite] = weights > 0
    at_lower, at_upper = active[2 * entries :].reshape(2, size)
    binding = active[:entries] | equality
    return PrimalDual(np.zeros(size), np.zeros(entries), binding, at_lower, at_upper & ~at_lower)
