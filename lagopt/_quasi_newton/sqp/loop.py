"""The loop of sequential quadratic programming."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._solver import Ending
from ..algorithm import Algorithm
from ..best_iterate import BestIterate, Candidate
from ..optimality import stationary_multipliers
from ..saddles import lower_neighbour
from ..scales import Scales
from ..tolerance import default_tolerance
from .arrays import Array, array, largest
from .hessian import updated
from .limits import Limits
from .line_search import LineSearch
from .linearisation import Linearisation
from .valleys import lower_in_valley

# A first step knows no curvature. A long one could leave the start's valley for a plateau far away.
_FIRST_RADIUS = 0.01
_MAX_REFINEMENTS = 2
_MAX_ESCAPES = 2
# A linear or quadratic programme takes one step, and one or two more to remove rounding errors.
_MAX_EXACT_STEPS = 8
# Variables that grow by this factor may be diverging.
_MAX_GROWTH = 1e8


@dataclass
class _State:
    """With the iterate and the line search, all that a checkpoint stores.

    Attributes:
        hessian: That of the Lagrangian: the true one if `exact`, and else a positive definite estimate.
        strictness: Falls each time that the estimate makes an iterate look optimal that is not.
        refinements: Steps from an optimal iterate that met a limit only within its tolerance.
        escapes: Stationary points that were left because they are no minimum.
    """

    hessian: Array
    exact: bool
    multipliers: Array
    escapes: int
    steps: int = 0
    strictness: float = 1.0
    refinements: int = 0


class SQP:
    """With g the objective's gradient, J the Jacobian and B the Hessian, each step moves along the d of

        minimise g' d + d' B d / 2   subject to   violation + J d <= 0 (or = 0),   x + d within the bounds

    and takes that programme's multipliers. It ends only where the augmented Lagrangian's own tests show
    a solution. It gives up if the programme has none, or if the steps make too little progress.
    """

    _current: Linearisation
    _state: _State
    _search: LineSearch

    def __init__(
        self, algorithm: Algorithm, best: BestIterate, optimality: float, hessian: Array | None
    ) -> None:
        """`algorithm` takes the derivatives for the verdict. `hessian` is the exact one, if constant."""
        self._problem = problem = algorithm.problem
        self._algorithm = algorithm
        self._best = best
        self._optimality = optimality
        with np.errstate(all="ignore"):
            self._limits = Limits(problem)
            self._begin(Linearisation(self._limits, problem.start), hessian, escapes=0)
        self._far = _MAX_GROWTH * max(1.0, largest(self._current.x))

    def step(self, number: int) -> tuple[Candidate, Ending | None] | None:
        """Take one step, or return None to give up."""
        state, old = self._state, self._current
        most = _MAX_EXACT_STEPS if state.exact else 150 + 5 * len(old.x)
        if state.steps >= most or largest(old.x) > self._far:
            return None
        # An overflow shows in the results, which are all tested.
        with np.errstate(all="ignore"):
            step = old.step(state.hessian, state.multipliers, definite=not state.exact)
            if step is None:
                return None
            if self._ready(step.multipliers) and (taken := self._conclude(step.multipliers, number)):
                return taken
            new = self._search.along(old, step, linear=state.exact)
            if new is None:
                return self._conclude(step.multipliers, number)
            if not state.exact:
                state.hessian = updated(state.hessian, old, new, step.multipliers, is_guess=not state.steps)
        self._current, state.multipliers, state.steps = new, step.multipliers, state.steps + 1
        return self._offer(number), None

    def state_dict(self) -> dict[str, Any]:
        return {"x": self._current.point.x, "state": _stored(self._state), "search": _stored(self._search)}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._state, self._search = (
            _State(**_loaded(stored["state"])),
            LineSearch(**_loaded(stored["search"])),
        )
        with np.errstate(all="ignore"):
            self._current = Linearisation(self._limits, self._problem.at(stored["x"]))

    def _begin(self, at: Linearisation, hessian: Array | None, escapes: int) -> None:
        exact = hessian is not None
        if hessian is None:
            hessian = np.diag((largest(at.gradient * at.unit) or 1.0) / at.unit**2)
        self._current, self._state = at, _State(hessian, exact, np.zeros(len(at.rows)), escapes)
        self._search = LineSearch.starting(at, np.inf if exact else _FIRST_RADIUS)

    def _offer(self, number: int) -> Candidate:
        """As `BestIterate.judge` would judge it, given that no multiplier is fixed."""
        at, point, tensor = self._current, self._current.point, self._limits.tensor
        default = np.minimum(at.tolerance, self._limits.largest_default)
        tolerance = np.where(np.isnan(self._limits.declared), default, self._limits.declared)
        candidate = Candidate(
            x=point.x,
            objective=point.objective,
            values=point.values,
            multipliers=tensor(self._state.multipliers),
            tolerance=tensor(tolerance),
            cost=point.objective,
            excess=tensor(at.excess * (at.excess > tolerance)),
            step=number,
        )
        self._best.offer(candidate, tensor(at.rows))
        return candidate

    def _ready(self, multipliers: Array) -> bool:
        """Whether the iterate looks optimal with the model's curvature, which takes no evaluation."""
        state, at, precision = self._state, self._current, self._limits.precision
        if np.count_nonzero(at.excess > precision.feasibility * at.rows + at.tolerance):
            return False
        curvature = state.hessian.diagonal() * np.maximum(abs(at.x), precision.smallest)
        reference = abs(at.gradient) + abs(multipliers) @ abs(at.jacobian) + 0.01 * curvature
        allowed = self._optimality * reference + 10 * precision.eps * largest(reference * at.unit) / at.unit
        slope = at.lagrangian_gradient(multipliers)
        at_lower, at_upper = at.held(slope)
        if np.count_nonzero((abs(slope) > state.strictness * allowed) & ~(at_lower | at_upper)):
            return False
        if (at.excess > at.slack * self._limits.equality).any() and state.refinements < _MAX_REFINEMENTS:
            state.refinements += 1
            return False
        return True

    def _conclude(self, estimate: Array, number: int) -> tuple[Candidate, Ending | None] | None:
        """End at the iterate if it is a solution, or step off it if it is a saddle. Otherwise None."""
        at, tensor = self._current, self._limits.tensor
        tolerance = default_tolerance(self._algorithm, at.point)
        allowed = array(tolerance)
        candidate = self._best.judge(at.point, tensor(estimate), tolerance, number)
        if (at.excess > allowed).any() or not candidate.feasible:
            return None
        # Complementarity: only an entry that is at its limit may have a multiplier.
        estimate = np.where(abs(at.violation + at.margin) <= allowed + at.margin, estimate, 0.0)
        # Where all true multipliers are 0, the estimate is only rounding error, so 0 itself is tried too.
        estimates = [tensor(estimate), tensor(np.zeros_like(estimate))]
        multipliers = stationary_multipliers(self._algorithm, at.point, estimates, self._optimality)
        if multipliers is None:
            self._state.strictness /= 100
            return None
        if self._leave_valley(multipliers) or self._escape_saddle(multipliers):
            return self._offer(number), None
        self._best.pin(candidate._replace(multipliers=multipliers))
        return self._best.candidate, self._best.ending_at_solution()

    def _leave_valley(self, multipliers: Tensor) -> bool:
        """Restart from further down a narrow valley, and say whether there was one."""
        state = self._state
        if state.exact or self._optimality > self._limits.precision.optimality:  # The caller wants less.
            return False
        lower = lower_in_valley(self._current, state.hessian, array(multipliers))
        if lower is not None:
            self._begin(lower, None, state.escapes)
        return lower is not None

    def _escape_saddle(self, multipliers: Tensor) -> bool:
        """Restart from a lower point near this stationary one, and say whether there was one."""
        state, at, limits, prices = self._state, self._current, self._limits, array(multipliers)
        if state.exact or state.escapes >= _MAX_ESCAPES:  # An exact Hessian has shown convexity.
            return False
        binding = torch.from_numpy(limits.equality | (prices > 0)).to(multipliers.device)
        curvature = largest(state.hessian.diagonal() * at.unit**2)
        scales = Scales(limits.tensor(at.unit), curvature, limits.tensor(at.rows))
        noise = at.noise(abs(prices)) + 10 * limits.precision.eps * curvature
        lower = lower_neighbour(self._algorithm, at.point, multipliers, binding, scales, noise, state.escapes)
        if lower is not None:
            self._begin(Linearisation(limits, lower), None, state.escapes + 1)
        return lower is not None


def _stored(fields: object) -> dict[str, Any]:
    return {
        key: torch.tensor(each) if isinstance(each, np.ndarray) else each
        for key, each in vars(fields).items()
    }


def _loaded(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: array(each) if isinstance(each, Tensor) else each for key, each in stored.items()}
