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

    D follows the diagonal of the BFGS update (Gilbert and Lemarechal), which evens out unlike variables.
    """

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.memory: dict[str, Tensor] = {}

    def reset(self, diagonal: Tensor) -> None:
        none = diagonal.new_zeros(0, len(diagonal))
        self.memory = {"diagonal": diagonal, "steps": none, "changes": none}

    def penalties_changed(self) -> None:
        self.reset(self.memory["diagonal"])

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
        found, diagonal = float(s @ y), self.memory["diagonal"]
        if not found > 1e-10 * float(s.norm() * y.norm()):
            return
        diagonal = diagonal * (y @ (y / diagonal) / found)
        pushed = diagonal * s
        updated = diagonal + y * (y / found) - pushed * (pushed / (pushed @ s))
        if updated.isfinite().all():
            self.memory = {
                "diagonal": updated.maximum(1e-3 * diagonal),
                "steps": torch.cat([self.memory["steps"][1 - _PAIRS :], s[None]]),
                "changes": torch.cat([self.memory["changes"][1 - _PAIRS :], y[None]]),
            }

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
