"""The algorithm for large problems: L-BFGS and no Jacobian, so a step costs time linear in their size."""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from .algorithm import InnerProgress, Iterate, Proposal, Settings, Stop
from .flat_problem import FlatProblem
from .merit import Merit
from .point import Point
from .scales import objective_scale, sampled_row_norms
from .vectors import standard_normal

_PAIRS = 10
# A constraint with at most this many entries can afford a backward pass for each.
_SHORT_CONSTRAINT = 16


class LimitedMemory:
    """An `Algorithm` that has to learn the penalties' curvature too, so it keeps them as small as it can."""

    settings = Settings(
        max_steps=50_000,
        # The last digit would take hundreds of steps.
        optimality_factor=10.0,
        # Tolerances cost evaluations, and good steps may stray far outside the limits for a while.
        checks_every_step=False,
        patience=200,
        margin_share=0.25,
        objective_scale_slack=1.0,
        row_scale_band=1.5,
        refined_equality_share=1.0,
        refinement_penalty_growth=1.0,
    )

    def __init__(self, problem: FlatProblem) -> None:
        self.problem = problem
        sizes = [shape.numel() for shape in problem.layout.shapes.values()]
        self._short = problem.layout.spread([float(size <= _SHORT_CONSTRAINT) for size in sizes]).bool()
        self.curvature = LBFGS(problem, self._short)

    def gradient(self, point: Point, weight: float, multipliers: Tensor) -> Tensor:
        return point.backward(weight, multipliers)

    def gradient_magnitudes(self, point: Point, multipliers: Tensor) -> Tensor:
        """Estimated by one backward pass. Random signs keep the gradients from cancelling by design."""
        return point.backward(0.0, multipliers * standard_normal(multipliers, 0).sign()).abs()

    def row_norms(self, point: Point, weights: Tensor, distance: float) -> Tensor:
        """Exact for short constraints, and sampled for the others."""
        layout = self.problem.layout
        if self._short.all():
            norms = torch.zeros_like(point.values)
        else:
            norms = sampled_row_norms(self.problem, point, weights, distance)
        for index, where in enumerate(layout.slices.values(), start=1):
            if self._short[where.start]:
                norms[where] = (point.term_jacobian(index) * weights).norm(dim=1)
        return norms.nan_to_num(0.0, 0.0).masked_fill(layout.off, 0.0)

    def normals(self, point: Point, binding: Tensor, rows: Tensor) -> Tensor | None:
        if len(entries := binding.nonzero()) > _SHORT_CONSTRAINT:
            return None
        seeds = (torch.zeros_like(rows).index_fill(0, each, 1.0) / rows for each in entries)
        return torch.cat(
            [rows.new_zeros(0, len(point.x)), *(point.backward(0.0, each)[None] for each in seeds)]
        )

    def variable_scales(self, x: Tensor) -> Tensor:
        """max(rms(x), 1) for all: uneven scales would spoil the conditioning that L-BFGS depends on."""
        return x.square().mean().sqrt().clamp(min=1.0).expand_as(x)

    def objective_scale(self, point: Point, previous: Point | None, unit: Tensor) -> float:
        """Mostly the curvature in a random direction, since a penalty far above it slows L-BFGS down."""
        problem = self.problem
        step = problem.inwards(point.x, problem.precision.probe * unit * standard_normal(unit, 0))
        return objective_scale(point, problem.at(point.x + step), unit, slope_weight=0.01)

    def stop_reason(self, progress: InnerProgress) -> Stop | None:
        # L-BFGS underestimates the decrease that is left, so the slope has to be small as well.
        flat = progress.slope < 0.1 * min(progress.multiplier_change, progress.first_slope)
        if flat and progress.decrease < 0.01 * progress.dual_gain:
            return Stop.SOLVED
        # Early scales go out of date soonest, so a subproblem gets at most half of all steps so far.
        overdue = progress.steps >= min(1000, max(5, progress.total_steps / 2))
        return Stop.REVIEW if overdue or progress.slope < 1e-3 * progress.first_slope else None

    def needs_larger_penalty(self, residual: float, previous: float, reversed_direction: bool) -> bool:
        # Multipliers that swing back are following the inner loop's errors, which a larger penalty magnifies.
        return residual >= 0.4 * previous and not reversed_direction


class LBFGS:
    """L-BFGS on the variables that no bound holds, in the compact form of Byrd, Nocedal and Schnabel.

    With the last steps as the rows of S, the changes in the gradient as those of Y, R the upper triangle
    of S Y', and D a diagonal guess at the Hessian,

        a = R^-1 S g,   r = (g - Y' a) / D,   step = -r - S' R'^-1 (diag(R) a - Y r)

    D is a multiple of the identity, or of sqrt(sum y^2 / sum s^2) over recent steps while that fits them
    clearly better. The second is exact for a separable quadratic, so it evens out unlike variables.
    """

    def __init__(self, problem: FlatProblem, short: Tensor) -> None:
        self._problem = problem
        self._short = short
        self.memory: dict[str, Tensor] = {}

    def reset(self, diagonal: Tensor) -> None:
        none = diagonal.new_zeros(0, len(diagonal))
        squares = diagonal.new_zeros(2, len(diagonal))
        guesses = {"diagonal": diagonal, "squares": squares, "lead": diagonal.new_zeros(())}
        self.memory = {**guesses, "steps": none, "changes": none}

    def penalties_changed(self) -> None:
        self.memory |= {name: self.memory[name][:0] for name in ("steps", "changes")}

    def propose(self, merit: Merit, current: Iterate) -> Proposal:
        x, gradient, diagonal = current.point.x, current.gradient, self.memory["diagonal"]
        lower, upper = self._problem.lower, self._problem.upper
        # A variable about to reach its bound takes a plain gradient step: coupled to the rest, it would
        # spoil their step when the projection cut its own short.
        plain = (x - gradient / diagonal).clamp(lower, upper)
        free = (lower < plain) & (plain < upper)
        step = torch.where(free, self._newton_step(gradient * free, free), -gradient / diagonal)
        step = step.masked_fill(((x <= lower) & (step < 0)) | ((x >= upper) & (step > 0)), 0.0)
        return Proposal(step, merit.multipliers(current.point.violation), -0.5 * float(gradient @ step))

    def second_order_correction(self, merit: Merit, current: Iterate, trial: Point) -> Tensor | None:
        return None

    def update(self, merit: Merit, old: Iterate, new: Iterate, multipliers: Tensor) -> None:
        s = new.point.x - old.point.x
        y = (new.gradient - old.gradient).masked_fill(s == 0, 0.0)
        sy = float(s @ y)
        if not 1e-10 * float(s.norm() * y.norm()) < sy < torch.inf:
            return
        memory = self.memory
        guess = self._diagonal_shape(
            s, self._change_without_low_rank(merit, old, new).masked_fill(s == 0, 0.0)
        )
        memory["diagonal"] = guess * (y @ (y / guess) / sy)
        memory["steps"] = torch.cat([memory["steps"][1 - _PAIRS :], s[None]])
        memory["changes"] = torch.cat([memory["changes"][1 - _PAIRS :], y[None]])

    def _change_without_low_rank(self, merit: Merit, old: Iterate, new: Iterate) -> Tensor:
        """The gradient's change, less the short constraints' penalties: no diagonal fits their low rank."""
        before, after = (merit.multipliers(each.point.violation) for each in (old, new))
        mixed = torch.where(self._short, after, before)
        base = old.gradient if torch.equal(mixed, before) else old.point.backward(merit.weight, mixed)
        return new.gradient - base

    def _diagonal_shape(self, s: Tensor, y: Tensor) -> Tensor:
        """D up to a factor: each variable's own curvature, or ones while those predict `y` as well."""
        memory, sy, ones = self.memory, float(s @ y), torch.ones_like(s)
        if not sy > 0:
            return ones
        shape = _relative_curvatures(memory["squares"])
        # By Cauchy-Schwarz a misfit is at least 0, and is 0 when y is a multiple of D s.
        plain, shaped = (((s * each) @ s / sy * ((y / each) @ y / sy)).log() for each in (ones, shape))
        # "lead" is a decaying sum of how much better the shape has fitted than ones.
        memory["lead"] = 0.9 * memory["lead"] + (plain - 2 * shaped).nan_to_num(0.0, 0.0, 0.0)
        memory["squares"] = 0.7 * memory["squares"] + torch.stack([y, s]).square() / sy
        return _relative_curvatures(memory["squares"]) if memory["lead"] > 1 else ones

    def _newton_step(self, gradient: Tensor, free: Tensor) -> Tensor:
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


def _relative_curvatures(squares: Tensor) -> Tensor:
    """sqrt(sum y^2 / sum s^2) for each variable, over that for all. It is 1 where either sum is 0."""
    level = (squares[0].sum() / squares[1].sum()).sqrt().nan_to_num(1.0)
    return (squares[0] / squares[1]).sqrt().div(level).nan_to_num(1.0, 1.0).where(squares[0] > 0, 1.0)
