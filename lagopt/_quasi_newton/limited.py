"""The model for large problems: limited-memory BFGS, whose step costs time linear in their size."""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from .curvature import Iterate, Proposal
from .merit import Merit
from .point import Point
from .terms import Terms

_PAIRS = 10


class LimitedCurvature:
    """L-BFGS on the variables that no bound holds, in the compact form of Byrd, Nocedal and Schnabel.

    With the last steps as the rows of S, the changes in the gradient as those of Y, R the upper triangle
    of S Y', and D a diagonal guess at the Hessian,

        a = R^-1 S g,   r = (g - Y' a) / D,   step = -r - S' R'^-1 (diag(R) a - Y r)

    D is a multiple of the identity, or of sqrt(sum y^2 / sum s^2) over recent steps while that fits them
    clearly better. The second is exact for a separable quadratic, so it evens out unlike variables.
    """

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.memory: dict[str, Tensor] = {}

    def reset(self, diagonal: Tensor) -> None:
        none = diagonal.new_zeros(0, len(diagonal))
        squares = diagonal.new_zeros(2, len(diagonal))
        guesses = {"diagonal": diagonal, "squares": squares, "lead": diagonal.new_zeros(())}
        self.memory = {**guesses, "steps": none, "changes": none}

    def penalties_changed(self) -> None:
        self.memory |= {name: self.memory[name][:0] for name in ("steps", "changes")}

    def propose(self, merit: Merit, here: Iterate) -> Proposal:
        x, gradient, diagonal = here.point.x, here.gradient, self.memory["diagonal"]
        lower, upper = self._terms.lower, self._terms.upper
        # A variable about to reach its bound takes a plain gradient step: coupled to the rest, it would
        # spoil their step when the projection cut its own short.
        plain = (x - gradient / diagonal).clamp(lower, upper)
        free = (lower < plain) & (plain < upper)
        step = torch.where(free, self._newton(gradient * free, free), -gradient / diagonal)
        step = step.masked_fill(((x <= lower) & (step < 0)) | ((x >= upper) & (step > 0)), 0.0)
        return Proposal(step, merit.multipliers(here.point.violation), -0.5 * float(gradient @ step))

    def corrected(self, merit: Merit, here: Iterate, trial: Point) -> Tensor | None:
        return None

    def learn(self, merit: Merit, old: Iterate, new: Iterate, expected: Tensor) -> None:
        s = new.point.x - old.point.x
        y = (new.gradient - old.gradient).masked_fill(s == 0, 0.0)
        found = float(s @ y)
        if not 1e-10 * float(s.norm() * y.norm()) < found < torch.inf:
            return
        memory = self.memory
        guess = self._guess(s, self._without_outliers(merit, old, new).masked_fill(s == 0, 0.0))
        memory["diagonal"] = guess * (y @ (y / guess) / found)
        memory["steps"] = torch.cat([memory["steps"][1 - _PAIRS :], s[None]])
        memory["changes"] = torch.cat([memory["changes"][1 - _PAIRS :], y[None]])

    def _without_outliers(self, merit: Merit, old: Iterate, new: Iterate) -> Tensor:
        """The gradient's change without that of the penalties on few entries, which no diagonal resembles."""
        before, after = (merit.multipliers(each.point.violation) for each in (old, new))
        mixed = torch.where(self._terms.few, after, before)
        base = old.gradient if torch.equal(mixed, before) else old.point.gradient(merit.weight, mixed)
        return new.gradient - base

    def _guess(self, s: Tensor, y: Tensor) -> Tensor:
        """D up to a factor: each variable's own curvature, or ones while those predict `y` as well."""
        memory, found, ones = self.memory, float(s @ y), torch.ones_like(s)
        if not found > 0:
            return ones
        shape = _shape(memory["squares"])
        # By Cauchy-Schwarz a misfit is at least 0, and is 0 when y is a multiple of D s.
        plain, shaped = (((s * each) @ s / found * ((y / each) @ y / found)).log() for each in (ones, shape))
        memory["lead"] = 0.9 * memory["lead"] + (plain - 2 * shaped).nan_to_num(0.0, 0.0, 0.0)
        memory["squares"] = 0.7 * memory["squares"] + torch.stack([y, s]).square() / found
        return _shape(memory["squares"]) if memory["lead"] > 1 else ones

    def _newton(self, gradient: Tensor, free: Tensor) -> Tensor:
        diagonal, steps, changes = (self.memory[name] for name in ("diagonal", "steps", "changes"))
        products = (steps if free.all() else steps * free) @ changes.T
        # A pair may have had all its curvature in variables that are now held.
        useful = products.diag() > 0
        if not useful.all():
            steps, changes, products = steps[useful], changes[useful], products[useful][:, useful]
        first = solve_triangular(products, (steps @ gradient)[:, None], upper=True)[:, 0]
        rest: Tensor = (gradient - first @ changes) * free / diagonal
        right = products.diag() * first - changes @ rest
        second: Tensor = solve_triangular(products.T, right[:, None], upper=False)[:, 0]
        return -(rest + second @ steps)


def _shape(squares: Tensor) -> Tensor:
    """Variables that have not moved, or met no curvature, get the overall level."""
    level = (squares[0].sum() / squares[1].sum()).sqrt().nan_to_num(1.0)
    return (squares[0] / squares[1]).sqrt().div(level).nan_to_num(1.0, 1.0).where(squares[0] > 0, 1.0)
