"""The algorithm for small problems: it forms the Jacobian at every iterate, and a full BFGS matrix."""

import torch
from torch import Tensor

from .algorithm import InnerProgress, Iterate, Proposal, Settings, Stop
from .box_quadratic import BoxQuadratic
from .flat_problem import FlatProblem
from .merit import Merit
from .point import Point
from .scales import objective_scale


class Dense:
    """An `Algorithm` whose model has the penalties' exact curvature, so a large penalty costs it little."""

    settings = Settings(
        max_steps=3_000,
        optimality_factor=1.0,
        checks_every_step=True,
        patience=10,
        margin_share=0.001,
        objective_scale_slack=10.0,
        row_scale_band=3.0,
        refined_equality_share=1e-4,
        refinement_penalty_growth=10.0,
    )

    def __init__(self, problem: FlatProblem) -> None:
        self.problem = problem
        self.curvature = DampedBFGS(problem)

    def gradient(self, point: Point, weight: float, multipliers: Tensor) -> Tensor:
        return _gradient(point, weight, multipliers)

    def gradient_magnitudes(self, point: Point, multipliers: Tensor) -> Tensor:
        return multipliers.abs() @ point.jacobian.abs()

    def row_norms(self, point: Point, weights: Tensor, distance: float) -> Tensor:
        return (point.jacobian * weights).square().sum(dim=1).sqrt().nan_to_num(0.0, 0.0)

    def normals(self, point: Point, binding: Tensor, rows: Tensor) -> Tensor:
        return (point.jacobian / rows[:, None])[binding]

    def variable_scales(self, x: Tensor) -> Tensor:
        """min(max(|x|, 1), upper - lower), for each variable."""
        width = self.problem.upper - self.problem.lower
        return x.abs().clamp(min=1.0).minimum(torch.where(width > 0, width, 1.0))

    def objective_scale(self, point: Point, previous: Point | None, unit: Tensor) -> float:
        return objective_scale(point, previous, unit, slope_weight=1.0)

    def stop_reason(self, progress: InnerProgress) -> Stop | None:
        if progress.decrease < 0.01 * progress.dual_gain:
            return Stop.SOLVED
        if progress.decrease < 1e-6 * progress.first_decrease or progress.steps >= 50:
            return Stop.REVIEW
        return None

    def needs_larger_penalty(self, residual: float, previous: float, reversed_direction: bool) -> bool:
        return residual >= 0.1 * previous


def _gradient(point: Point, weight: float, multipliers: Tensor) -> Tensor:
    return torch.addmv(point.objective_gradient, point.jacobian.T, multipliers, beta=weight)


class DampedBFGS:
    """The merit's Hessian is B + J' diag(penalty) J over the binding entries. Only B has to be learned.

    With s the step and y the change in the Lagrangian's gradient,

        B <- B - (B s)(B s)' / (s' B s) + y y' / (s' y)

    where y is first moved towards B s until s' y >= s' B s / 5, which keeps B positive definite (Powell).
    """

    def __init__(self, problem: FlatProblem) -> None:
        self._problem = problem
        self.memory: dict[str, Tensor] = {}

    def reset(self, diagonal: Tensor) -> None:
        self.memory = {"hessian": diagonal.diag(), "guess": diagonal}

    def penalties_changed(self) -> None:
        """B does not depend on them."""

    def propose(self, merit: Merit, current: Iterate) -> Proposal:
        model = self._model(merit, current.point, current.point.violation)
        step = model.minimiser()
        # Multipliers from the current violation would carry its rounding error times the penalty.
        # The step cancels that error, so take them from the violation predicted after it.
        multipliers = merit.multipliers(model.linearised(step))
        return Proposal(self._onto_bounds(model, step), multipliers, -0.5 * float(current.gradient @ step))

    def second_order_correction(self, merit: Merit, current: Iterate, trial: Point) -> Tensor | None:
        point = current.point
        if not merit.multipliers(trial.violation).any():
            return None
        model = self._model(merit, point, trial.violation - point.jacobian @ (trial.x - point.x))
        return self._onto_bounds(model, model.minimiser())

    def update(self, merit: Merit, old: Iterate, new: Iterate, multipliers: Tensor) -> None:
        s = new.point.x - old.point.x
        y = _gradient(new.point, merit.weight, multipliers) - _gradient(old.point, merit.weight, multipliers)
        y = y.masked_fill(self._problem.lower == self._problem.upper, 0.0)
        hessian = self.memory["hessian"]
        sy, sbs = float(s @ y), float(s @ hessian @ s)
        if not sbs > 0:
            return
        if "guess" in self.memory and 0 < sy < sbs:
            # BFGS is slow to lower a curvature that is too high, so the initial guess is scaled down.
            factor = max(sy / sbs, 1e-3)
            hessian, sbs = hessian * factor, sbs * factor
        bs = hessian @ s
        if sy < 0.2 * sbs:
            y = torch.lerp(bs, y, 0.8 * sbs / (sbs - sy))
            sy = 0.2 * sbs
        hessian = hessian - torch.outer(bs, bs / sbs) + torch.outer(y, y / sy)
        if hessian.isfinite().all() and (hessian.diag() > 0).all():
            self.memory = {"hessian": (hessian + hessian.T) / 2}

    def _model(self, merit: Merit, point: Point, violation: Tensor) -> BoxQuadratic:
        gradient = merit.weight * point.objective_gradient
        lower, upper = self._problem.lower - point.x, self._problem.upper - point.x
        return BoxQuadratic(gradient, self.memory["hessian"], violation, point.jacobian, merit, lower, upper)

    def _onto_bounds(self, model: BoxQuadratic, step: Tensor) -> Tensor:
        """Overshoot the bounds that are reached, since x + (bound - x) may round to just inside."""
        reached = (step <= model.lower) | (step >= model.upper)
        return torch.where(reached, step * (1 + 4 * torch.finfo(step.dtype).eps), step)
