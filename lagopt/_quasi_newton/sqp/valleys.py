"""Leaving a point on the floor of a narrow valley, which passes a test of one variable at a time."""

import numpy as np

from .arrays import Array, array
from .linearisation import Linearisation

# Beyond this, the Hessian may cost more than the whole run.
_MAX_VARIABLES = 50


def lower_in_valley(at: Linearisation, model: Array, multipliers: Array) -> Linearisation | None:
    """Where Newton's step with the objective's own Hessian leads, if that is far, feasible and lower."""
    limits, precision = at.limits, at.limits.precision
    if not 1 < len(at.x) <= _MAX_VARIABLES or (found := at.point.objective_hessian()) is None:
        return None
    hessian = array(found)
    # A variable with no curvature of its own gets the model's.
    np.fill_diagonal(hessian, np.where(hessian.diagonal() > 0, hessian.diagonal(), model.diagonal()))
    scale = hessian.diagonal() ** -0.5
    if not np.isfinite(scaled := hessian * scale * scale[:, None]).all():
        return None
    # This outweighs any negative curvature, which may be only rounding.
    ridge = precision.eps - 2 * min(0.0, np.linalg.eigvalsh(scaled)[0])
    step = at.step(hessian + np.diag(ridge * hessian.diagonal()), multipliers, definite=True)
    near = precision.probe * np.maximum(abs(at.x), precision.smallest)
    if step is None or (abs(step.target - at.x) <= near).all():
        return None
    if not (point := limits.evaluate(step.target)).finite:
        return None
    new, before = Linearisation(limits, point), at.point.objective
    least_gain = precision.acceptable * abs(before) + 10 * at.noise(abs(multipliers))
    is_lower = new.finite and point.objective < before - least_gain
    return new if is_lower and (new.excess <= new.tolerance).all() else None
