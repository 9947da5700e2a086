"""What a solver is: it says how to start, step and stop, and `Run` does the rest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from ._inspection import Terms
from ._multiplier import Multiplier
from ._processes import Communicator
from ._protocols import Constraint, Objective
from ._solution import ConstraintResult, Status
from ._structure import Structure


@dataclass(frozen=True)
class ProblemSpec:
    """A checked problem, with the choices made for this solve. It has either `variables` or `model`.

    `variables` is a detached copy of the start, on the device, inside `lower` and `upper`. Those have its
    shape, and hold infinities where there is no bound. `communicator` links the processes that solve it.
    `terms` has what the objective and the constraints declare. `structure` splits `variables` for them.
    `confidence` is None if no rows are held out.
    """

    objective: Objective[Any]
    constraints: Mapping[str, Constraint[Any]]
    terms: Terms
    multipliers: Mapping[str, Multiplier]
    max_steps: int | None
    device: torch.device
    variables: Tensor | None = None
    lower: Tensor | None = None
    upper: Tensor | None = None
    structure: Structure = field(default_factory=Structure)
    model: nn.Module | None = None
    data: Iterable[Any] | None = None
    validation: Iterable[Any] | None = None
    test: Iterable[Any] | None = None
    confidence: float | None = None
    communicator: Communicator = field(default_factory=Communicator)

    @property
    def caller_brings_batches(self) -> bool:
        return self.model is not None and self.data is None

    def prepared(self, first_output: object) -> "ProblemSpec":
        """Call each term's `prepare`, which may change what the term declares."""
        for info in self.terms.walk():
            if info.prepare:
                info.prepare(first_output)
        return replace(self, terms=Terms.of(self.objective, self.constraints))


class Ending(NamedTuple):
    status: Status
    detail: str = ""


class Outcome(NamedTuple):
    variables: Tensor
    objective: float
    constraints: dict[str, ConstraintResult]
    step: int
    skipped: int = 0
    skip_report: str = ""


class SolverState(Protocol):
    """One solver's work on one problem."""

    @property
    def spec(self) -> ProblemSpec:
        """The problem, with its terms prepared."""

    @property
    def history(self) -> list[dict[str, float]]:
        """Rows with "step", "objective" and `Layout.history_row`. Only ever appended to."""

    @property
    def latest(self) -> dict[str, float]:
        """Such a row for the last step, whether or not the history has one."""

    @property
    def planned_steps(self) -> int | None:
        """For the progress bar."""

    @property
    def batches_a_step(self) -> int: ...

    def step(self, given: Sequence[object]) -> Ending | None:
        """Take one step, on the caller's batches if there are any, and say so if it was the last."""

    def outcome(self) -> Outcome:
        """The best iterate so far. Called once, at the end, which may come in the middle of a step."""

    def state_dict(self) -> dict[str, Any]:
        """All that later steps depend on, as tensors and plain Python values."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@runtime_checkable
class RunsAhead(Protocol):
    """A state that can take several steps in one call, if no code of the caller's runs between them."""

    @property
    def may_run_ahead(self) -> bool: ...

    def run_ahead(self, most: int, is_late: Callable[[], object]) -> Iterator[Ending | None]:
        """What `step` returns, for 1 to `most` steps. Only the last may end the run or add to the history."""


class Solver(Protocol):
    """A method and its settings."""

    def start(self, spec: ProblemSpec) -> SolverState:
        """Evaluate the terms once, raising ValueError for a mistake in them."""
