"""All that differs between `Dense` and `LimitedMemory`. The loops are written against this interface."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from torch import Tensor

from .flat_problem import FlatProblem
from .merit import Merit
from .point import Point


class Settings(NamedTuple):
    """An algorithm's constants.

    Attributes:
        max_steps: The default budget.
        optimality_factor: Multiplies the default tolerance on stationarity.
        checks_every_step: Whether every iterate gets its tolerances and the test for runaway violations.
            Otherwise only the last one of each subproblem does.
        patience: The steps without progress after which the inner loop is stuck.
        margin_share: Inequalities are tightened by this share of their tolerance.
        objective_scale_slack: A falling objective scale is kept this many times above what was measured.
        row_scale_band: A constraint's scale is kept until it is wrong by this factor.
        refined_equality_share: Refinement brings equalities within this share of their tolerance.
        refinement_penalty_growth: Each refinement multiplies the penalty by this.
    """

    max_steps: int
    optimality_factor: float
    checks_every_step: bool
    patience: int
    margin_share: float
    objective_scale_slack: float
    row_scale_band: float
    refined_equality_share: float
    refinement_penalty_growth: float


class Iterate(NamedTuple):
    """A point with the merit's value and gradient there."""

    point: Point
    value: float
    gradient: Tensor


class Proposal(NamedTuple):
    """A step, with the multipliers and the decrease of the merit that the model predicts for it."""

    step: Tensor
    multipliers: Tensor
    decrease: float


class Stop(Enum):
    """Why the inner loop hands back to the outer loop."""

    SOLVED = auto()  # Updating the multipliers would now gain more than further steps.
    REVIEW = auto()  # Much has changed: the scales may be out of date, or the point optimal.
    STUCK = auto()  # No step makes progress.


class InnerProgress(NamedTuple):
    """How far a subproblem has come. `first_` marks a value at its start.

    Attributes:
        slope: The norm of the merit's projected gradient, in scaled variables.
        decrease: What the next step is predicted to take off the merit.
        dual_gain: What the dual function would gain, at least, from updating the multipliers now.
        multiplier_change: The norm of that update, for scaled constraints.
        steps: On this subproblem.
        total_steps: On all so far.
    """

    slope: float
    first_slope: float
    decrease: float
    first_decrease: float
    dual_gain: float
    multiplier_change: float
    steps: int
    total_steps: int


class Curvature(Protocol):
    """A quasi-Newton model of the merit's Hessian.

    Attributes:
        memory: All that it has learned. Checkpoints store it, so its keys are fixed.
    """

    memory: dict[str, Tensor]

    def reset(self, diagonal: Tensor) -> None:
        """Forget everything, and start from this guess at the Hessian."""

    def penalties_changed(self) -> None:
        """Forget what depended on the penalties."""

    def propose(self, merit: Merit, current: Iterate) -> Proposal:
        """The step to the model's minimum."""

    def second_order_correction(self, merit: Merit, current: Iterate, trial: Point) -> Tensor | None:
        """A step that allows for how the constraints curved on the way to `trial`, if the model has one."""

    def update(self, merit: Merit, old: Iterate, new: Iterate, multipliers: Tensor) -> None:
        """Learn from one step, for which these `multipliers` were predicted."""


class Algorithm(Protocol):
    """How derivatives are taken, how the problem is scaled, and when the loops move on."""

    @property
    def problem(self) -> FlatProblem: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def curvature(self) -> Curvature: ...

    def gradient(self, point: Point, weight: float, multipliers: Tensor) -> Tensor:
        """The gradient of `weight * objective + multipliers @ violation`."""

    def gradient_magnitudes(self, point: Point, multipliers: Tensor) -> Tensor:
        """|multipliers| @ |Jacobian|: for each variable, the size of what the constraints add to that."""

    def row_norms(self, point: Point, weights: Tensor, distance: float) -> Tensor:
        """|| gradient * weights || for each entry. An estimate samples moves of `distance * weights`."""

    def normals(self, point: Point, binding: Tensor, rows: Tensor) -> Tensor | None:
        """The gradients of the `binding` entries, each divided by its `rows`. None if they cost too much."""

    def variable_scales(self, x: Tensor) -> Tensor:
        """How far each variable has to move for the move to count as large."""

    def objective_scale(self, point: Point, previous: Point | None, unit: Tensor) -> float:
        """How much the objective changes when the variables move by `unit`, or 0 if that is unknown."""

    def stop_reason(self, progress: InnerProgress) -> Stop | None:
        """Whether the inner loop has done enough on this subproblem."""

    def needs_larger_penalty(self, residual: float, previous: float, reversed_direction: bool) -> bool:
        """Whether the residual's norm has fallen too little since the previous outer iteration."""
