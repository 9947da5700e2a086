"""The solver: it chooses the algorithm, and keeps the budget, the history and the saved state."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from .._batches import moved
from .._checkpoint import CheckpointMismatch, require_same_terms
from .._layout import checked_objective, measure
from .._processes import require_same_values
from .._ranges import Ranges
from .._solution import Status
from .._solver import Ending, Outcome, ProblemSpec, SolverState
from .algorithm import Algorithm
from .best_iterate import BestIterate, Candidate
from .dense import Dense
from .flat_problem import FlatProblem
from .kinks import ConcaveKinks, KinkLoop, Lookout
from .limited_memory import LimitedMemory
from .smooth_loop import SmoothLoop
from .units import in_smaller_units

# Beyond these, the Jacobian and the dense linear algebra cost more than the steps that they save.
_MAX_DENSE_VARIABLES = 400
_MAX_DENSE_ENTRIES = 1000


@dataclass(frozen=True)
class QuasiNewton:
    """Solves a deterministic problem over `variables` to a local optimum, with its shadow prices.

    The terms are smooth, but for the kinks of abs, relu, clamp, max, norms and extreme eigenvalues.
    It needs first derivatives only, and evaluates the terms only within the bounds. Unless `max_steps` is
    given, it takes at most 3,000 steps on a small problem and 50,000 cheaper ones on a large one.

    Attributes:
        optimality: The relative error in the Lagrangian's gradient at which to stop: by default 1e-8 in
            float64 and 1e-5 in float32, and ten times that on a large problem or at a kink. It has no part
            in deciding whether a limit is met.
    """

    optimality: float | None = None

    def __post_init__(self) -> None:
        if self.optimality is not None and not 0 < self.optimality < 1:
            raise ValueError(f"optimality must be between 0 and 1, not {self.optimality}.")

    def start(self, spec: ProblemSpec) -> SolverState:
        with _no_autocast(spec.device):
            return _QuasiNewtonState(spec, self.optimality)


def _choose_algorithm(problem: FlatProblem) -> Algorithm:
    if len(problem.start.x) <= _MAX_DENSE_VARIABLES and problem.layout.size <= _MAX_DENSE_ENTRIES:
        return Dense(problem)
    return LimitedMemory(problem)


def _no_autocast(device: torch.device) -> AbstractContextManager[object]:
    """The caller's autocast would round the terms far more than the tolerance allows."""
    return (
        torch.autocast(device.type, enabled=False)
        if torch.is_autocast_enabled(device.type)
        else nullcontext()
    )


class _QuasiNewtonState:
    planned_steps = None
    batches_a_step = 1

    def __init__(self, spec: ProblemSpec, optimality: float | None) -> None:
        problem = FlatProblem(spec)
        self.spec, self._device, self._stated_optimality = problem.spec, spec.device, optimality
        # Any default but 0 and infinity would depend on the units of the terms.
        self._ranges = Ranges.of(problem.layout, spec.multipliers, 0.0, torch.inf)
        self._steps = 0
        self._present: Candidate | None = None
        require_same_values(spec.communicator, problem.start.objective, problem.start.values)
        self._begin(problem)
        self.history: list[dict[str, float]] = []
        self._log(self._best.candidate)

    def _begin(self, problem: FlatProblem) -> None:
        self._problem, ranges = problem, self._ranges
        self._algorithm = algorithm = _choose_algorithm(problem)
        settings, self._lookout = algorithm.settings, Lookout(algorithm)
        self._max_steps = self.spec.max_steps or settings.max_steps
        optimality = self._stated_optimality or problem.precision.optimality * settings.optimality_factor
        self._best = BestIterate(algorithm, ranges, self._steps)
        self._concave = ConcaveKinks(problem, self._best, self._lookout)
        finite = problem.starts_finite
        self._loop: SmoothLoop | KinkLoop | None = (
            SmoothLoop(algorithm, ranges, self._best, optimality) if finite else None
        )
        if not finite and self._lookout.can_smooth(problem.start.x):
            self._turn_to_kinks(problem.start.x)

    @property
    def latest(self) -> dict[str, float]:
        if self._present is None or self.history[-1]["step"] == self._steps:
            return self.history[-1]
        return self._row(self._present)

    def step(self, given: Sequence[object]) -> Ending | None:
        if given:
            raise ValueError("QuasiNewton takes no batches. Call step() with no argument.")
        if self._loop is None:
            with _no_autocast(self._device):
                label = self._problem.non_finite_label(self._problem.start)
            detail = f"{label} is not finite at the start, or its gradient is not."
            return Ending(Status.NOT_FINITE, f"{detail} Start strictly inside where it is defined.")

        self._steps += 1
        with _no_autocast(self._device):
            candidate, ending = self._loop.step(self._steps)
            if isinstance(self._loop, SmoothLoop) and not self._best.pinned:
                ending = self._look_for_kinks(candidate, ending)
            if ending is not None:
                ending = self._look_at_concave_kinks(ending)
            if ending is not None and ending.status is not Status.UNBOUNDED:
                ending = self._look_at_units(ending)
        self._present = candidate
        if ending is None and self._steps >= self._max_steps:
            ending = Ending(Status.OUT_OF_STEPS)
        if ending is not None:
            self._log(self._best.candidate)
        elif self._steps >= 1.01 * self.history[-1]["step"]:
            # This gives 100 rows for the first 100 steps, and 230 for each tenfold increase.
            self._log(candidate)
        return ending

    def outcome(self) -> Outcome:
        with _no_autocast(self._device):
            return self._best.outcome()

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "record": {**self._best.state_dict(), "history": list(self.history)},
            "course": None if self._loop is None else self._loop.state_dict(),
            "previous": self._lookout.previous,
            "concave": self._concave.state_dict(),
            "units": None if self._problem.units is None else (self._problem.units, self._problem.start.x),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = moved(state, self._device)
        if state.get("units") is not None:
            with _no_autocast(self._device):
                self._begin(self._problem.in_units(*state["units"]))
        self._steps, self.history = state["steps"], list(state["record"]["history"])
        self._best.load_state_dict(state["record"], self._steps)
        self._lookout.previous = state.get("previous")
        if "concave" in state:
            self._concave.load_state_dict(state["concave"])
        with _no_autocast(self._device):
            self._require_same_terms()
            if self._loop is not None:
                if "kinks" in state["course"]:
                    self._turn_to_kinks(state["course"]["start"])
                self._loop.load_state_dict(state["course"])

    def _look_for_kinks(self, candidate: Candidate, ending: Ending | None) -> Ending | None:
        lookout, best = self._lookout, self._best.candidate.x
        if lookout.sees_kink(candidate.x, self._steps, ending) and lookout.can_smooth(best):
            self._turn_to_kinks(best)
            return None
        return ending or lookout.unknown_kink(candidate, self._best, self._steps)

    def _look_at_concave_kinks(self, ending: Ending) -> Ending | None:
        found = self._concave.review(ending)
        if isinstance(found, Ending):
            return found
        self._turn_to_kinks(self._best.candidate.x, found)
        return None

    def _look_at_units(self, ending: Ending) -> Ending | None:
        problem = in_smaller_units(self._problem, self._best.candidate)
        if problem is None or not problem.starts_finite:
            return ending
        self._begin(problem)
        return None

    def _turn_to_kinks(self, x: torch.Tensor, centres: dict[str, torch.Tensor] | None = None) -> None:
        optimality = self._stated_optimality or 10 * self._problem.precision.optimality
        self._loop = loop = KinkLoop(self._algorithm, self._ranges, self._best, optimality, x, centres or {})
        self._max_steps = self.spec.max_steps or max(self._max_steps, loop.max_steps)

    def _log(self, candidate: Candidate) -> None:
        self.history.append(self._row(candidate))

    def _row(self, candidate: Candidate) -> dict[str, float]:
        row = self._problem.layout.history_row(candidate.values, candidate.multipliers)
        return {"step": self._steps, "objective": candidate.objective, **row}

    def _require_same_terms(self) -> None:
        """The terms are deterministic, so at the saved iterate they must give the saved values."""
        best, spec = self._best.candidate, self.spec
        with torch.enable_grad():
            x = self._problem.given(self._problem.shaped(best.x).requires_grad_())
            objective = float(checked_objective(spec.objective(x)).detach())
            values = [measure(name, each, x).value.detach() for name, each in spec.constraints.items()]
        flat = self._problem.layout.flatten(values)
        require_same_terms((best.objective, best.values), (objective, flat))
        excess = self._problem.layout.excess
        if ((excess(flat) > best.tolerance) & (excess(best.values) <= best.tolerance)).any():
            raise CheckpointMismatch("the values of the constraints")
