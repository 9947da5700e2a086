"""Smaller units for variables that are too small for the tolerances, which stop shrinking near 0."""

import torch
from torch import Tensor

from .best_iterate import Candidate
from .flat_problem import FlatProblem
from .tolerance import allowed_move, largest_default
from .vectors import standard_normal

# Powers of 2, so that a change of units rounds nothing.
_FACTOR, _SMALLEST_UNIT = 2.0**-10, 2.0**-50


def in_smaller_units(problem: FlatProblem, best: Candidate) -> FlatProblem | None:
    """The problem that starts at `best`, if a move that counts as negligible there is not.

    Such a move changes the objective by a clear share of its value, or a binding constraint by more than
    its tolerance may be.
    """
    x, precision, layout = best.x, problem.precision, problem.layout
    small = x.abs() < precision.smallest
    if not small.any():
        return None
    move = allowed_move(x.abs(), torch.ones_like(x), precision, precision.smallest)
    near = problem.at(x + problem.inwards(x, move * standard_normal(x, 0).sign()))

    coarse = _matter(near.objective_gradient * move, small, precision.acceptable * abs(best.objective))
    if coarse.any() and _is_solved_by_zeros(problem, x, small):
        coarse.zero_()

    cap = largest_default(layout)
    binding = (best.multipliers != 0) | (best.excess > 0)
    if (capped := binding & (best.tolerance >= cap)).any():
        shares = capped * standard_normal(cap, 0).sign() / cap
        coarse |= _matter(near.backward(0.0, shares) * move, small, 1.0)

    units = torch.ones_like(x) if problem.units is None else problem.units
    if not (coarse := coarse & (units > _SMALLEST_UNIT)).any():
        return None
    return problem.in_units(torch.where(coarse, units * _FACTOR, units), torch.where(coarse, x / _FACTOR, x))


def _is_solved_by_zeros(problem: FlatProblem, x: Tensor, small: Tensor) -> bool:
    """An optimum at 0 itself would look the same in any units."""
    zero = problem.at(x.masked_fill(small, 0.0))
    slopes = problem.projected_gradient(zero.x, zero.objective_gradient)[small]
    return not (slopes.any() or problem.layout.excess(zero.values).any())


def _matter(changes: Tensor, small: Tensor, allowed: float) -> Tensor:
    """The `small` variables that change a term by more than is `allowed`, and far more than the others do."""
    changes = changes.abs().nan_to_num(torch.inf, torch.inf)
    allowed = max(allowed, 10 * float(changes[~small].norm()))
    # Those that come near it go along, since uneven units would spoil the conditioning.
    return small & (changes > _FACTOR * allowed) & (float(changes[small].norm()) > allowed)
