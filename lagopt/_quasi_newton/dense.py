"""The model for small problems: BFGS for the Lagrangian, and the Jacobian for the penalties."""

import torch
from torch import Tensor

from .box_quadratic import BoxQuadratic
from .curvature import Iterate, Proposal
from .merit import Merit
from .point import Point
from .terms import Terms


class DenseCurvature:
    """The merit's Hessian is B + J' diag(penalty) J over the binding entries. Only B has to be learned.

    With s the step and y the change in the Lagrangian's gradient,

        B <- B - (B s)(B s)' / (s' B s) + y y' / (s' y)

    where y is first moved towards B s until s' y >= s' B s / 5, which keeps B positive definite (Powell).
    """

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.memory: dict[str, Tensor] = {}

    def reset(self, diagonal: Tensor) -> None:
        self.memory = {"hessian": diagonal.diag(), "guess": diagonal}

    def penalties_changed(self) -> None:
        """B does not depend on them."""

    def propose(self, merit: Merit, here: Iterate) -> Proposal:
        model = self._model(merit, here.point, here.point.violation)
        step = model.minimiser()
        # These cancel the rounding in the violation, which the penalty would otherwise magnify.
        multipliers = merit.multipliers(model.linearised(step))
        return Proposal(self._onto_bounds(model, step), multipliers, -0.5 * float(here.gradient @ step))

    def corrected(self, merit: Merit, here: Iterate, trial: Point) -> Tensor | None:
        point = here.point
        if not merit.multipliers(trial.violation).any():
            return None
        model = self._model(merit, point, trial.violation - point.jacobian @ (trial.x - point.x))
        return self._onto_bounds(model, model.minimiser())

    def learn(self, merit: Merit, old: Iterate, new: Iterate, expected: Tensor) -> None:
        s = new.point.x - old.point.x
        y = new.point.gradient(merit.weight, expected) - old.point.gradient(merit.weight, expected)
        y = y.masked_fill(self._terms.lower == self._terms.upper, 0.0)
        hessian = self.memory["hessian"]
        found, assumed = float(s @ y), float(s @ hessian @ s)
        if not assumed > 0:
            return
        if "guess" in self.memory and 0 < found < assumed:
            # BFGS corrects too little curvature at once, and too much only slowly.
            factor = max(found / assumed, 1e-3)
            hessian, assumed = hessian * factor, assumed * factor
        pushed = hessian @ s
        if found < 0.2 * assumed:
            y = torch.lerp(pushed, y, 0.8 * assumed / (assumed - found))
            found = 0.2 * assumed
        hessian = hessian - torch.outer(pushed, pushed / assumed) + torch.outer(y, y / found)
        if hessian.isfinite().all() and (hessian.diag() > 0).all():
            self.memory = {"hessian": (hessian + hessian.T) / 2}

    def _model(self, merit: Merit, point: Point, violation: Tensor) -> BoxQuadratic:
        gradient = merit.weight * point.objective_gradient
        lower, upper = self._terms.lower - point.x, self._terms.upper - point.x
        return BoxQuadratic(gradient, self.memory["hessian"], violation, point.jacobian, merit, lower, upper)

    def _onto_bounds(self, model: BoxQuadratic, step: Tensor) -> Tensor:
        """Overshoot the bounds that are reached, since x + (bound - x) may round to just inside."""
        reached = (step <= model.lower) | (step >= model.upper)
        return torch.where(reached, step * (1 + 4 * torch.finfo(step.dtype).eps), step)
