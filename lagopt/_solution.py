"""What a solve returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor, nn

from ._display import as_figure, as_text
from ._multiplier import Multiplier
from ._protocols import Estimate, Sense

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Status(Enum):
    """Why the solver stopped. Whether the limits hold is `Solution.feasible`, whatever the status."""

    CONVERGED = "Every limit is met, and the objective has stopped improving."
    OUT_OF_STEPS = "The steps ran out before the solver had settled. Allow it more."
    OUT_OF_TIME = "The time ran out before the solver had settled. Raise max_seconds."
    NOT_MET = (
        "Training settled, but a limit is not met where it is judged. Loosen it, give more data, "
        "or raise or free a fixed multiplier."
    )
    INFEASIBLE = (
        "No point was found that meets the limits together. Loosen or drop one, or try another start."
    )
    UNBOUNDED = "The objective falls without end. Check its sign, or add a bound or a constraint."
    STALLED = (
        "The limits are met, but no step improves the objective and the point is not shown to be optimal. "
        "Check that the terms are smooth, or use float64."
    )
    NOT_FINITE = (
        "A value or gradient became NaN or infinite, so the last good iterate is returned. "
        "Guard logarithms, roots and divisions, or take smaller steps."
    )
    INTERRUPTED = "The run was stopped early, so the best iterate so far is returned."

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return self.value

    def __repr__(self) -> str:
        return f"Status.{self.name}"


@dataclass(frozen=True)
class ConstraintResult:
    """One constraint at the returned iterate. Scalars are floats; vector constraints give tensors.

    Attributes:
        value: What was compared with the limit: for an audited constraint, the worse end of its interval.
        multiplier: The shadow price. For an inequality it is not negative, and is how much the objective
            falls for each unit that the limit is loosened. For an equality, it is how much the objective
            falls for each unit that the limit is raised.
        met: Whether every entry keeps to its limit, within `tolerance`.
        estimate: The audit's finding, for a constraint that has one.
    """

    name: str
    value: float | Tensor
    sense: Sense
    limit: float | Tensor
    multiplier: float | Tensor
    met: bool
    tolerance: float | Tensor
    estimate: Estimate | None = None


@dataclass(frozen=True)
class Solution:
    """The best feasible iterate or, with `feasible` false, the least violating one.

    Attributes:
        variables: The solved variables; for a problem with a model, its parameters in one vector.
        model: The problem's own model, left at this iterate in evaluation mode; else None.
        objective: The objective, on the validation data if there is any.
        detail: What the status applies to, such as the constraints in conflict.
        history: One row a check, indexed by step: `objective` and, for each constraint, `NAME` and
            `NAME_multiplier`. A vector constraint shows its most violated entry and its largest multiplier.
    """

    variables: Tensor
    model: nn.Module | None = field(repr=False)
    objective: float
    constraints: Mapping[str, ConstraintResult]
    status: Status
    detail: str
    steps: int
    history: pd.DataFrame = field(repr=False)

    @property
    def feasible(self) -> bool:
        """Whether every constraint is met."""
        return all(constraint.met for constraint in self.constraints.values())

    @property
    def message(self) -> str:
        """The status's advice, with the detail."""
        message = f"{self.detail} {self.status.message}".strip()
        unmet = ", ".join(f"'{name}'" for name, result in self.constraints.items() if not result.met)
        if unmet and self.status in (Status.OUT_OF_STEPS, Status.OUT_OF_TIME):
            message += f" That may not be enough: {unmet} may be out of reach, and need a looser limit."
        return message

    def starts(self, stated: Mapping[str, float | Multiplier] | None = None) -> dict[str, Multiplier]:
        """`multipliers=` for a run that goes on from here, each within the range that is `stated` for it."""
        starts = {}
        for name, result in self.constraints.items():
            setting = Multiplier.of((stated or {}).get(name))
            reached = float(torch.as_tensor(result.multiplier, dtype=torch.float64).mean())
            floor = -setting.cap if setting.floor is None else setting.floor
            starts[name] = replace(setting, start=min(max(reached, floor), setting.cap))
        return starts

    def plot(self) -> "Figure":
        """The history: the objective, and each constraint with its limit and beside its multiplier."""
        return as_figure(self)

    def __str__(self) -> str:
        return as_text(self)
