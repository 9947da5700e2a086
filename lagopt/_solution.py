"""What a solve returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
import torch
from torch import Tensor, nn

from ._multiplier import Multiplier
from ._plots import plot_history
from ._protocols import Estimate, Sense
from .text import format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

JudgedOn = Literal["training", "validation", "test"]
Kind = Literal["measured", "audited", "certified"]


def overshoot(violation: Tensor, equality: Tensor | bool) -> Tensor:
    """How far each entry is past its limit: negative inside an inequality, and infinite for NaN."""
    past = torch.where(torch.as_tensor(equality, device=violation.device), violation.abs(), violation)
    return past.nan_to_num(torch.inf, torch.inf, -torch.inf)


def on_cpu(value: float | Tensor) -> Tensor:
    """In float64, which not every device has."""
    return (
        value.detach().cpu().double()
        if isinstance(value, Tensor)
        else torch.tensor(value, dtype=torch.float64)
    )


class Status(Enum):
    """Why the solver stopped. Whether the limits hold is `Solution.feasible`, whatever the status."""

    CONVERGED = "Every limit is met, and the objective has stopped improving."
    OUT_OF_STEPS = "The run ended before the solver had converged. If it used all its steps, allow more."
    OUT_OF_TIME = "The time ran out before the solver had converged. Raise max_seconds."
    NOT_MET = (
        "Training has levelled off, but a limit is not met. Loosen it or give more data. "
        "If its multiplier is fixed, raise it or let it be learned."
    )
    INFEASIBLE = (
        "No point was found that meets the limits together. Loosen or drop one, or try another start."
    )
    UNBOUNDED = "The objective is unbounded below. Check its sign, or add a bound or a constraint."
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
        value: The figure on the judged rows. For an audited or a certified constraint, it is `bound`.
        multiplier: The shadow price. For an inequality it is not negative, and is how much the objective
            falls for each unit that the limit is loosened. For an equality, it is how much the objective
            falls for each unit that the limit is raised.
        met: Whether every entry of `bound` keeps to its limit, within `tolerance`.
        estimate: The figure with its interval, for an audit or a constraint that depends on the rows.
        judged_on: The rows that `value` and `met` are about: "test", "validation", or "training" if there
            are no others. It is None for a problem with no data.
        bound: What was compared with the limit: the worse end of the interval, or else the figure.
        kind: "certified" for an exact bound on test rows, "audited" for an audit's, and else "measured".
        confidence: That of the interval's worse end, unless an audit chose it.
    """

    name: str
    value: float | Tensor
    sense: Sense
    limit: float | Tensor
    multiplier: float | Tensor
    met: bool
    tolerance: float | Tensor
    estimate: Estimate | None = None
    judged_on: JudgedOn | None = None
    bound: float | Tensor | None = None
    kind: Kind = "measured"
    confidence: float | None = None

    def worst(self) -> "ConstraintResult":
        """The result of the entry that is furthest past its limit, in floats. `met` stays that of all."""
        index, shape = int(self._overshoot().argmax()), on_cpu(self.value).shape

        def entry(values: float | Tensor) -> float:
            return float(on_cpu(values).expand(shape).flatten()[index])

        found = self.estimate
        return replace(
            self,
            value=entry(self.value),
            bound=None if self.bound is None else entry(self.bound),
            limit=entry(self.limit),
            multiplier=entry(self.multiplier),
            tolerance=entry(self.tolerance),
            estimate=found and Estimate(entry(found.value), entry(found.low), entry(found.high), found.notes),
        )

    def _overshoot(self) -> Tensor:
        """Past the tolerance too, and flat."""
        value, limit = on_cpu(self.value if self.bound is None else self.bound), on_cpu(self.limit)
        violation = limit - value if self.sense is Sense.AT_LEAST else value - limit
        over = overshoot(violation, self.sense is Sense.EQUAL) - on_cpu(self.tolerance)
        return over.masked_fill(~value.isfinite(), torch.inf).masked_fill(limit.isinf(), -torch.inf).flatten()


@dataclass(frozen=True)
class Solution:
    """The best feasible iterate or, with `feasible` false, the least violating one.

    Attributes:
        variables: The solved variables, as a tensor, dict or list like the start. For a problem with a model,
            its trained parameters in one vector.
        model: The problem's own model, left at this iterate in evaluation mode; else None.
        objective: The objective, on the validation data if there is any.
        detail: What the status applies to, such as the constraints in conflict.
        steps: How many the run took, those that were `skipped` included.
        step: That of the iterate which was returned.
        history: One row a check, indexed by step: `objective` and, for each constraint, `NAME` and
            `NAME_multiplier`. A vector constraint shows its most violated entry and its largest multiplier.
        skipped: How many batches were not finite, and changed nothing. `step` does not count them.
    """

    variables: Any
    model: nn.Module | None = field(repr=False)
    objective: float
    constraints: Mapping[str, ConstraintResult]
    status: Status
    detail: str
    steps: int
    step: int
    history: pd.DataFrame = field(repr=False)
    skipped: int = 0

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
        for name, result in self.constraints.items():
            if result.confidence and not result.met and result.estimate is not None:
                bare = replace(result, bound=result.estimate.value)
                if bare._overshoot().max() <= 0 < result._overshoot().max():
                    message += (
                        f" The value of '{name}' keeps its limit, but its interval does not: give more "
                        "held-out rows, or confidence=None."
                    )
        return message

    def starts(self, stated: Mapping[str, float | Multiplier] | None = None) -> dict[str, Multiplier]:
        """`multipliers=` for a run that goes on from here, each within the range that is `stated` for it."""
        starts = {}
        for name, result in self.constraints.items():
            setting = Multiplier.of((stated or {}).get(name))
            starts[name] = setting.starting_at(float(on_cpu(result.multiplier).mean()))
        return starts

    def plot(self) -> "Figure":
        """The history: the objective, and each constraint with its limit and beside its multiplier."""
        return plot_history(self.history, {name: each.limit for name, each in self.constraints.items()})

    def __str__(self) -> str:
        rows = {result.judged_on for result in self.constraints.values()} - {None}
        where = f" on the {' and '.join(sorted(map(str, rows)))} rows" if rows else ""
        verdict = ("feasible" if self.feasible else "NOT feasible") + where
        lines = [
            f"{self.status.name} after {self.steps:,} steps: {verdict}",
            self.message,
            f"returned   step {self.step:,}",
            f"objective  {self.objective:.6g}",
        ]
        if self.constraints:
            table = [("constraint", "value", "interval", "limit", "multiplier", "verdict")]
            table += map(_row, self.constraints.values())
            has_intervals = any(row[2] for row in table[1:])
            lines.append(format_table([row if has_intervals else (*row[:2], *row[3:]) for row in table]))
        for confidence in {each.confidence for each in self.constraints.values()}:
            if confidence is not None:
                lines.append(
                    f"Each limit is compared with the worse end of its interval, at {confidence * 100:.6g}% "
                    "confidence."
                )
        if rows == {"training"}:
            lines.append(
                "The model learned from these rows, and may do far worse on new ones. Give validation=."
            )
        return "\n".join(lines)


def _row(result: ConstraintResult) -> tuple[str, str, str, str, str, str]:
    """A vector constraint is shown by its worst entry."""
    worst, over = result.worst(), result._overshoot()
    verdict = "met" if result.met else "NOT met"
    if result.judged_on is not None:
        verdict += f" on {result.judged_on} rows"
        if result.sense is not Sense.EQUAL and worst.tolerance:
            verdict += f", within {worst.tolerance:.6g}"
    if result.kind == "audited" or (result.kind == "certified" and result.met):
        verdict += f", {result.kind}"
    if len(over) > 1:
        broken = "" if result.met else f"{int((over > 0).sum()):,} broken; "
        verdict += f" ({broken}worst of {len(over):,} entries: {int(over.argmax())})"
    bound = f"{result.sense.value} {worst.limit:.6g}"
    interval = "" if worst.estimate is None else f"{worst.estimate.low:.4g} to {worst.estimate.high:.4g}"
    return result.name, f"{worst.value:.6g}", interval, bound, f"{worst.multiplier:.4g}", verdict
