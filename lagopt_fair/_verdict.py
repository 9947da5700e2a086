"""What was reached, limit by limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from lagopt import ConstraintResult

from ._evidence.information import TRAINING_ROWS
from ._precision import on_cpu
from ._terms.base import Kind, Limit


@dataclass(frozen=True)
class Verdict:
    """One limit's standing.

    Attributes:
        value: What is compared with the limit: the worse end of `interval`, or the certified bound.
        kind: "measured" on held-out rows; "audited" by fresh probes, which a better one might beat; or
            "certified" for every classifier.
        estimate: The finding before any allowance for chance.
        on_training_rows: The same kind of figure on rows that the encoder learned from, where there is one.
        probes: What each probe found, for an audited limit.
        workable: After a miss, an estimate of a limit that is loose enough to be met.
        carries_nothing: Whether only a z of no use keeps the limits. It then does not count as met.
        pooled: The small groups that count as one, under `small_groups="pool"`.
        measured: The small groups that are not certified, under `small_groups="measure"`. Each has the figure
            on the table's rows when it is compared too.
    """

    value: float
    limit: float
    met: bool
    kind: Kind
    sense: str
    estimate: float
    interval: tuple[float, float]
    confidence: float | None
    multiplier: float
    on_training_rows: float | None = None
    probes: Mapping[str, float] = field(default_factory=dict)
    workable: float | None = None
    carries_nothing: bool = False
    pooled: Sequence[str] = field(default_factory=list)
    measured: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, result: ConstraintResult, constraint: object, multiplier: float | torch.Tensor, confidence: float
    ) -> "Verdict":
        """A vector constraint is shown by its worst entry. `confidence` is the one that the user stated."""
        worst = result.worst()
        value, found = float(worst.value if worst.bound is None else worst.bound), worst.estimate
        estimate, low, high = map(float, found[:3] if found else (value,) * 3)
        notes = dict(found.notes or {}) if found else {}
        ours = constraint if isinstance(constraint, Limit) else None
        return cls(
            value=value,
            limit=float(worst.limit),
            met=result.met,
            kind=ours.kind if ours else result.kind,
            sense=result.sense.value,
            estimate=estimate,
            interval=(low, high),
            confidence=ours.confidence if ours else result.confidence and confidence,
            multiplier=float(on_cpu(multiplier).abs().max()),
            on_training_rows=notes.pop(TRAINING_ROWS, None),
            probes=notes,
        )


def carries_nothing(verdict: Mapping[str, Verdict]) -> bool:
    return any(each.carries_nothing for each in verdict.values())


class LimitWarning(UserWarning):
    """A limit is not met, is met only by a z that carries nothing, or training ended early."""


class LimitNotMetError(RuntimeError):
    """The fit ended outside a limit.

    Attributes:
        verdict: What was reached, by the limits' names.
    """

    def __init__(self, verdict: Mapping[str, Verdict]) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        if carries_nothing(self.verdict):
            return nothing_message(self.verdict)
        missed = "; ".join(
            f"{name} reached {each.value:.4g} ({each.kind}), and must be {each.sense} {each.limit:g}"
            for name, each in self.verdict.items()
            if not each.met
        )
        message = (
            f"Not every limit is met: {missed}. Loosen a limit, drop one that conflicts, or give more rows."
        )
        roomy = ", ".join(
            f"{name} {each.workable:.3g}"
            for name, each in self.verdict.items()
            if each.workable is not None and each.workable > each.limit
        )
        if roomy:
            message += f" By the estimate of Song et al., these limits can be met: {roomy}."
            message += " Far tighter ones may work too, and a leakage that high lets z reveal the groups."
        return message


def looser_limits(verdict: Mapping[str, Verdict]) -> str:
    """The workable limits that are looser than the stated ones."""
    return ", ".join(
        f"{name} {each.workable:.3g}"
        for name, each in verdict.items()
        if each.workable is not None
        and (each.workable > each.limit if each.sense == "<=" else each.workable < each.limit)
    )


def nothing_message(verdict: Mapping[str, Verdict]) -> str:
    looser = looser_limits(verdict)
    advice = (
        f"These rows could support about {looser}."
        if looser
        else "Loosen a limit, drop one that conflicts, train for longer, or give more rows or better columns."
    )
    return f"Only a z that carries nothing of use keeps the limits. {advice}"
