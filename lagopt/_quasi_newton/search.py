"""The solver, and its step."""

from dataclasses import dataclass
from typing import Any

import torch

from .._batches import moved
from .._checkpoint import CheckpointMismatch, require_same_terms
from .._layout import checked_objective, measure
from .._ranges import Ranges
from .._solution import Status
from .._solver import Ending, Outcome, ProblemSpec, SolverState
from .course import Course
from .record import Record
from .repair import after_repair_step
from .rounds import Rounds
from .scales import tolerance_at
from .terms import Terms


@dataclass(frozen=True)
class QuasiNewton:
    """Solves a smooth, deterministic problem over `variables` to a local optimum, with its shadow prices.

    It needs first derivatives only, and evaluates the terms only within the bounds. Unless `max_steps` is
    given, it takes at most 3,000 steps on a small problem and 50,000 cheaper ones on a large one.

    Attributes:
        optimality: The relative error in the Lagrangian's gradient at which to stop: by default 1e-8 in
            float64 and 1e-5 in float32, and ten times that on a large problem. It has no part in deciding
            whether a limit is met.
    """

    optimality: float | None = None

    def __post_init__(self) -> None:
        if self.optimality is not None and not 0 < self.optimality < 1:
            raise ValueError(f"optimality must be between 0 and 1, not {self.optimality}.")

    def start(self, spec: ProblemSpec) -> SolverState:
        with _exact(spec.device):
            return _Search(spec, self.optimality)


def _exact(device: torch.device) -> torch.autocast:
    """The caller's autocast would round the terms far more than the tolerance allows."""
    return torch.autocast(device.type, enabled=False)


class _Search:
    planned_steps = None

    def __init__(self, spec: ProblemSpec, optimality: float | None) -> None:
        self._terms = terms = Terms(spec, optimality)
        self._spec, self._device = spec, spec.device
        self._budget = spec.max_steps or (3_000 if terms.dense else 50_000)
        # Any default but 0 and infinity would depend on the units of the terms.
        ranges = Ranges.of(terms.layout, spec.multipliers, 0.0, torch.inf)
        self._record = Record(terms, ranges)
        spec.communicator.require_same_values(self._record.best.objective, self._record.best.values)
        self._course = Course(terms, ranges) if terms.start.broken_term() is None else None

    @property
    def history(self) -> list[dict[str, float]]:
        return self._record.history

    def step(self, batch: object | None) -> Ending | None:
        if batch is not None:
            raise ValueError("QuasiNewton takes no batches. Call step() with no argument.")
        with _exact(self._device):
            return self._step()

    def _step(self) -> Ending | None:
        terms, course, record = self._terms, self._course, self._record
        if course is None:
            detail = f"{terms.culprit(terms.start)} is not finite at the start, or its gradient is not."
            return Ending(Status.NOT_FINITE, f"{detail} Start strictly inside where it is defined.")

        record.step += 1
        descent = course.descent
        pause = descent.step()
        point = descent.here.point
        # A large problem's tolerance costs evaluations, so within a round its limits are judged without one.
        tolerance = tolerance_at(terms, point) if pause or terms.dense else torch.zeros_like(point.values)
        multipliers = course.tally.multipliers if course.repairing else descent.proposal.multipliers
        kept = record.judged(point, multipliers, tolerance)
        record.offer(kept, descent.scales.rows)
        if course.repairing:
            ending = after_repair_step(course, record, kept, pause)
        else:
            ending = Rounds(course, record).after_step(kept, tolerance, pause)

        if ending is None and record.step >= self._budget:
            ending = Ending(Status.OUT_OF_STEPS)
        # Ever more rarely: 100 rows for the first 100 steps, and 230 for each tenfold increase.
        if ending is not None or record.step >= 1.01 * record.history[-1]["step"]:
            record.log(record.step, kept if ending is None else record.best)
        return ending

    def outcome(self) -> Outcome:
        with _exact(self._device):
            return self._record.outcome()

    def state_dict(self) -> dict[str, Any]:
        course = None if self._course is None else self._course.state_dict()
        return {"steps": self._record.step, "record": self._record.state_dict(), "course": course}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = moved(state, self._device)
        self._record.step = state["steps"]
        self._record.load_state_dict(state["record"])
        with _exact(self._device):
            self._require_same_terms()
            if self._course is not None:
                self._course.load_state_dict(state["course"])

    def _require_same_terms(self) -> None:
        """The terms are deterministic, so at the saved iterate they must give the saved values."""
        best, spec = self._record.best, self._spec
        x = self._terms.shaped(best.x).detach().clone().requires_grad_()
        with torch.enable_grad():
            objective = float(checked_objective(spec.objective(x)).detach())
            values = [measure(name, each, x).value.detach() for name, each in spec.constraints.items()]
        flat = self._terms.layout.flatten(values)
        require_same_terms((best.objective, best.values), (objective, flat))
        excess = self._terms.layout.excess
        if ((excess(flat) > best.tolerance) & (excess(best.values) <= best.tolerance)).any():
            raise CheckpointMismatch("the values of the constraints")
