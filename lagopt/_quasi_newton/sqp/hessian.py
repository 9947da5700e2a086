"""The Hessian of the Lagrangian: exact for a linear or quadratic programme, and learned otherwise."""

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf
from torch import Tensor

from ..flat_problem import FlatProblem
from ..vectors import max_norm, standard_normal
from .arrays import Array, array, largest
from .linearisation import Linearisation


def constant_hessian(problem: FlatProblem) -> Array | None:
    """The objective's Hessian, if one random move shows linear constraints and a convex quadratic.

    A wrong guess costs only time, since the solution is judged on the terms themselves.
    """
    start, precision = problem.start, problem.precision
    move = 0.01 * start.x.abs().clamp(min=1.0) * standard_normal(start.x, 0)
    other = problem.at(start.x + problem.inwards(start.x, move))

    def agree(one: Tensor, two: Tensor, size: Tensor) -> bool:
        return max_norm(one - two) <= 1000 * precision.eps * max_norm(size)

    mix = standard_normal(start.values, 1)
    normal = start.backward(0.0, mix)
    if not (other.finite and agree(normal, other.backward(0.0, mix), normal)):
        return None
    step, before, after = other.x - start.x, start.objective_gradient, other.objective_gradient
    if torch.equal(before, after):
        return np.zeros((len(step), len(step)))
    # The trapezium rule is exact for a quadratic, and far cheaper to check than the Hessian is to form.
    error = other.objective - start.objective - float((before + after) @ step) / 2
    sizes = before.abs() + after.abs()
    if not abs(error) <= 1000 * precision.eps * (abs(start.objective) + float(sizes @ step.abs())):
        return None
    found = start.objective_hessian()
    if found is None or not agree(found @ step, after - before, sizes + found.abs() @ start.x.abs()):
        return None
    hessian = array(found)
    ridge = 1000 * precision.eps * largest(hessian.diagonal())
    return hessian if _is_positive_definite(hessian + ridge * np.eye(len(hessian))) else None


def updated(
    hessian: Array, old: Linearisation, new: Linearisation, multipliers: Array, *, is_guess: bool
) -> Array:
    """Learn from one step s, so that B s = y, the change in the Lagrangian's gradient.

    The symmetric rank-one update, with r = y - B s, keeps what earlier steps showed of a quadratic:

        B <- B + r r' / (s' r)

    Where that is unstable, or leaves B far from positive definite, it takes the BFGS update with
    Powell's damping, as `DampedBFGS` does.
    """
    s, y = new.x - old.x, _gradient_change(old, new, _restrained(old, new, multipliers))
    bs = hessian @ s
    sy, sbs = float(s @ y), float(s @ bs)
    if not sbs > 0:
        return hessian
    if is_guess and 0 < sy < sbs:
        # The updates are slow to lower a curvature that is too high, so the initial guess is scaled down.
        factor = max(sy / sbs, 1e-3)
        hessian, bs, sbs = hessian * factor, bs * factor, sbs * factor
    r, diagonal = y - bs, hessian.diagonal()
    if sy > 0 and abs(sy - sbs) > 0.01 * np.sqrt((r @ (r / diagonal)) * (s @ (s * diagonal))):
        change = r[:, None] * r / (sy - sbs)
        # A term that is added keeps B positive definite. One that is taken off must leave some of it.
        if sy > sbs or _is_positive_definite(0.999 * hessian + change):
            return _if_sound(hessian + change, hessian)
    if sy < 0.2 * sbs:
        y, sy = bs + 0.8 * sbs / (sbs - sy) * r, 0.2 * sbs
    return _if_sound(hessian - bs[:, None] * bs / sbs + y[:, None] * y / sy, hessian)


def _restrained(old: Linearisation, new: Linearisation, multipliers: Array) -> Array:
    """Scaled down until they pull on the free variables no harder than the objective, as at a solution.

    Far outside the limits they grow with B, and B would grow with them.
    """
    unit = old.unit * new.free
    pull, slope = largest(multipliers @ old.jacobian * unit), largest(old.gradient * unit)
    return multipliers * (slope / pull) if pull > slope else multipliers


def _gradient_change(old: Linearisation, new: Linearisation, multipliers: Array) -> Array:
    """It is scaled to show the curvature at the step's end, not the mean along it (Zhang, Deng and Chen).

    That curvature is the one of the cubic through the Lagrangian's values and slopes at both ends.
    """
    s, before = new.x - old.x, old.lagrangian_gradient(multipliers)
    y = np.where(old.limits.fixed, 0.0, new.lagrangian_gradient(multipliers) - before)
    sy = float(s @ y)
    if not sy > 1000 * new.noise(abs(multipliers)):
        return y
    fall = old.point.objective - new.point.objective + multipliers @ (old.violation - new.violation)
    return y * min(2.0, max(0.3, 4 + 6 * float(fall + before @ s) / sy))


def _if_sound(hessian: Array, otherwise: Array) -> Array:
    diagonal = hessian.diagonal().tolist()
    return hessian if min(diagonal) > 0 and sum(diagonal) < np.inf else otherwise


def _is_positive_definite(matrix: Array) -> bool:
    return not dpotrf(matrix.T, lower=True, clean=False)[1]
