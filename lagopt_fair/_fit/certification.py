"""The looks at the sealed rows, each paid for from the stated confidence."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from lagopt import Processes, RandomStream

from .._evidence.certificate import least_bounds
from .._model.task import Rows
from .._progress import bar
from .._terms.gaps import ParityGap
from .split import SEALED_SHARE
from .training import Trainer
from .verdict import Verdict

# Each look's share of the risk, and the share of the room under the limit that training then leaves unused.
# They are fixed beforehand, and a failed look tells training nothing but that it failed. So the encoders
# that can be looked at do not depend on the sealed rows, and the risks of the looks add up.
_LOOKS = ((0.6, 0.0), (0.2, 0.2), (0.1, 0.45), (0.1, 0.8))
_LOOKS_WITHOUT_NOISE = 2


def plan(
    gaps: Sequence[ParityGap],
    trainer: Trainer,
    training: Rows,
    sealed: Rows,
    risk_share: float,
    is_whole: bool,
) -> None:
    """Tell the gaps how many rows will judge them, and refuse a limit that so few cannot support."""
    task = sealed.task
    persons_and_groups = torch.stack([sealed.person, sealed.group]).cpu().unique(dim=1)
    _, person, groups_of_person = persons_and_groups[0].unique(return_inverse=True, return_counts=True)
    weights = 1 / groups_of_person[person].float()
    sizes = torch.bincount(persons_and_groups[1], weights, minlength=len(task.groups))
    # The classes' shares come from the training rows: the sealed rows' labels must influence nothing.
    expected = sizes[:, None] * task.counts / task.counts.sum(1, keepdim=True).clamp(min=1)
    with RandomStream(trainer.seed, sealed.group.device):
        (first,) = trainer.outputs(training[:2])
        for gap in gaps:
            gap.sealed_counts, gap.risk_share = expected, risk_share * _LOOKS[-1][0] / len(gaps)
            gap.prepare(first)
            _refuse_if_unsupported(gap, gap.strata.of_counts(expected), is_whole)
            gap.risk_share = risk_share * _LOOKS[0][0] / len(gaps)


def train_and_certify(
    gaps: Sequence[ParityGap], trainer: Trainer, training: Rows, sealed: Rows, risk_share: float
) -> dict[str, Verdict]:
    for look, (of_look, unused) in enumerate(_LOOKS):
        for gap in gaps:
            gap.risk_share, gap.caution = risk_share * of_look / len(gaps), unused * gap.room
        # Noise costs more than training does, so the first looks go without, whatever the forecast.
        trainer.train(spared=[gap.name for gap in gaps] if look < _LOOKS_WITHOUT_NOISE else ())
        with RandomStream(trainer.seed + len(_LOOKS) + look, sealed.group.device):
            outputs = trainer.outputs(sealed)
            found = {
                gap.name: gap.certificate(outputs) for gap in bar(gaps, "certifying", "gap", trainer.progress)
            }
        found = Processes().first(found)  # All must take the same next step, whatever their rounding.
        others_met = all(result.met for name, result in trainer.results.items() if name not in found)
        steerable = any(trainer.learns(gap.name) for gap in gaps)
        if not (others_met and steerable) or all(found[gap.name].bound <= gap.limit for gap in gaps):
            break

    verdicts = {}
    with RandomStream(trainer.seed, sealed.group.device):
        trained_on = trainer.outputs(training)
        for gap in bar(gaps, "checking the training rows", "gap", trainer.progress):
            bound, distance = found[gap.name]
            verdicts[gap.name] = dataclasses.replace(
                trainer.verdict(gap.name),
                value=bound,
                met=bound <= gap.limit,
                estimate=distance,
                interval=(0.0, bound),
                on_training_rows=gap.certificate(trained_on, most_rows=len(sealed)).bound,
            )
    return verdicts


def _refuse_if_unsupported(gap: ParityGap, counts: torch.Tensor, is_whole: bool) -> None:
    def least(rows_at_least: float) -> float:
        return min(1.0, float(least_bounds(counts.clamp(min=rows_at_least), gap.risk).max()))

    if least(1e-9) < gap.limit:
        return
    stratum, group = divmod(int(counts.argmin()), counts.shape[1])
    among = {"nothing": "", "label": " in one class of the label", "positive": " in the positive class"}[
        gap.given
    ]
    # Of a table that is not used whole, the sealed rows are no fixed share.
    share, rows = (SEALED_SHARE, "rows") if is_whole else (1.0, "sealed rows")
    problem = (
        f"'{gap.name}' cannot be certified at {gap.limit:g}: even pure noise would get {least(1e-9):.3g}. "
        f"The group {gap.strata.groups.names[group]} has about {counts[stratum, group] / share:,.0f} "
        f"independent {rows}{among}"
    )
    sizes = (math.ceil(10 * 1.1**power) for power in range(90))
    needed = next((size for size in sizes if least(size) < gap.limit), None)
    if needed is None:
        raise ValueError(f"{problem}, and no number of rows would be enough. Raise the limit.")
    raise ValueError(
        f"{problem}, and each group would need {math.ceil(needed / share):,} {rows} or more. "
        "Raise the limit, merge small groups, or give more rows."
    )
