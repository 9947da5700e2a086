"""The looks at the sealed rows. Each takes a share of the risk, which is 1 - confidence."""

import dataclasses
import math
from typing import NamedTuple

import torch

from lagopt import Problem, Processes, RandomStream

from ..._features.task import Rows
from ..._problem.spec import ProblemSpec
from ..._progress import bar
from ..._terms.encoded import Encoded
from ..._verdict import Verdict
from .certificate import least_bounds
from .gaps import CertificatePlan, ParityGap
from .problem import restated
from .training import Trainer


class _Look(NamedTuple):
    risk: float  # Its share of the fit's risk.
    margin: float  # The share of the forecast's slack that training for it leaves unused.
    adds_noise: bool  # Noise costs more than training does, so the first looks go without.


# The looks are fixed beforehand, and a failed one tells training nothing but that it failed. So the encoders
# that can be looked at do not depend on the sealed rows, and the risks of the looks add up.
_LOOKS = (_Look(0.6, 0.0, False), _Look(0.2, 0.2, False), _Look(0.1, 0.45, True), _Look(0.1, 0.8, True))


def gaps_in(problem: Problem[Encoded]) -> list[ParityGap]:
    return [each for each in problem.constraints.values() if isinstance(each, ParityGap)]


def planned(problem: Problem[Encoded], spec: ProblemSpec) -> Problem[Encoded]:
    """The problem with its gaps planned for the first look. One that even the last must fail is refused."""
    gaps = gaps_in(problem)
    if not gaps:
        return problem
    assert problem.model is not None
    gaps = [gap.with_plan(_plan(spec, _LOOKS[-1], len(gaps))) for gap in gaps]
    with RandomStream(spec.seed, spec.device):
        with torch.no_grad():
            first = problem.model(spec.training[:2])
        for gap in gaps:
            gap.prepare(first)
            _refuse_if_unsupported(gap, gap.strata.of_counts(spec.sealed_counts), spec.sealed_share)
    return restated(problem, [gap.with_plan(_plan(spec, _LOOKS[0], len(gaps))) for gap in gaps])


def certify_gaps(trainer: Trainer, sealed: Rows) -> dict[str, Verdict]:
    """Look at the sealed rows. While a certificate fails and a look is left, train on and look again."""
    spec = trainer.setup.spec
    for index, look in enumerate(_LOOKS):
        if index:
            _train_for(look, trainer)
        gaps = gaps_in(trainer.problem)
        with RandomStream(spec.seed + len(_LOOKS) + index, spec.device):
            outputs = trainer.outputs(sealed)
            found = {
                gap.name: gap.certificate(outputs)
                for gap in bar(gaps, "certifying", "gap", spec.config.progress)
            }
        found = Processes().first(found)  # All must take the same next step, whatever their rounding.
        others_met = all(result.met for name, result in trainer.results.items() if name not in found)
        steerable = any(trainer.learns(gap.name) for gap in gaps)
        if not (others_met and steerable) or all(found[gap.name].bound <= gap.limit for gap in gaps):
            break

    verdicts = {}
    with RandomStream(spec.seed, spec.device):
        trained_on = trainer.outputs(spec.training)
        for gap in bar(gaps, "checking the training rows", "gap", spec.config.progress):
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


def _train_for(look: _Look, trainer: Trainer) -> None:
    spec, gaps = trainer.setup.spec, gaps_in(trainer.problem)
    gaps = [gap.with_plan(_plan(spec, look, len(gaps), gap.forecast.slack)) for gap in gaps]
    trainer.train(gaps, spared=() if look.adds_noise else [gap.name for gap in gaps])


def _plan(spec: ProblemSpec, look: _Look, n_gaps: int, slack: float = 0.0) -> CertificatePlan:
    return CertificatePlan(spec.sealed_counts, spec.risk_share * look.risk / n_gaps, look.margin * slack)


def _refuse_if_unsupported(gap: ParityGap, counts: torch.Tensor, sealed_share: float | None) -> None:
    def least(rows_at_least: float) -> float:
        return min(1.0, float(least_bounds(counts.clamp(min=rows_at_least), gap.risk).max()))

    if least(1e-9) < gap.limit:
        return
    stratum, group = divmod(int(counts.argmin()), counts.shape[1])
    among = {"nothing": "", "label": " in one class of the label", "positive": " in the positive class"}[
        gap.given
    ]
    share, rows = (1.0, "sealed rows") if sealed_share is None else (sealed_share, "rows")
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
