"""The one use of the sealed rows: climbing a ladder of noise shares, from pure noise to the trained encoder.

The rungs are fixed before those rows are seen, and the climb stops at the first failure. To end on a rung
that truly breaks a limit, it must pass the first such rung, on a limit that is broken there. That is one
fixed test, so every test may have the whole risk. docs/certificates.md gives the argument.
"""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

import torch

from lagopt import Problem, Processes, RandomStream

from ..._features.task import Rows
from ..._problem.spec import ProblemSpec
from ..._progress import bar
from ..._terms.encoded import Encoded
from ..._terms.gap import Gap
from ..._terms.strata import Strata
from ..._verdict import Verdict
from .certificate import Certificate, least_bounds
from .encoder import NoisyEncoder, outputs_of
from .gaps import CertificatePlan, ParityGap
from .problem import restated
from .training import Trainer

# Pure noise comes before these, and needs no test. A gap shrinks about as sqrt(1 - share).
_NOISE_SHARES = (0.75, 0.4, 0.15, 0.0)
_AFTER_A_MISS = (0.99, 0.93)  # Further rungs at the foot, where training did not reach its own forecast.


def gaps_in(problem: Problem[Encoded]) -> list[ParityGap]:
    return [each for each in problem.constraints.values() if isinstance(each, ParityGap)]


def planned(problem: Problem[Encoded], spec: ProblemSpec) -> Problem[Encoded]:
    """The problem with its gaps planned for the sealed rows. One that those cannot support is refused."""
    plan = CertificatePlan(spec.sealed_counts, spec.risk_share)
    gaps = [gap.with_plan(plan) for gap in gaps_in(problem)]
    if not gaps:
        return problem
    assert problem.model is not None
    with RandomStream(spec.seed, spec.device):
        with torch.no_grad():
            first = problem.model(spec.training[:2])
        for gap in gaps:
            gap.prepare(first)
            refuse_if_unsupported(gap, spec)
    return restated(problem, gaps)


def certify_gaps(trainer: Trainer, sealed: Rows) -> dict[str, Verdict]:
    """Leave the trainer with the least noise that the sealed rows bear out, and judge the gaps there."""
    spec = trainer.setup.spec
    plan = CertificatePlan(spec.sealed_counts, spec.risk_share)
    gaps = [gap.with_plan(plan) for gap in gaps_in(trainer.problem)]
    names = [gap.name for gap in gaps]
    others_met = all(result.met for name, result in trainer.results.items() if name not in names)
    if others_met and any(map(trainer.learns, names)):
        is_expected = all(trainer.results[name].met for name in names)
        shares = _NOISE_SHARES if is_expected else _AFTER_A_MISS + _NOISE_SHARES
        share, found = _climb(trainer.model, shares, gaps, sealed, spec)
        trainer.add_noise(share)
    else:
        found = _certificates(trainer.model, gaps, sealed, spec, rung=0)

    verdicts = {}
    with RandomStream(spec.seed, spec.device):
        trained_on = outputs_of(trainer.model, spec.training)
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


def _climb(
    model: NoisyEncoder, shares: Sequence[float], gaps: list[ParityGap], sealed: Rows, spec: ProblemSpec
) -> tuple[float, dict[str, Certificate]]:
    """The noise share of the last rung that passes, and what is certified of it."""
    passed = 1.0, {gap.name: Certificate(0.0, 0.0) for gap in gaps}
    for rung, share in enumerate(bar(shares, "certifying", "rung", spec.config.progress)):
        found = _certificates(model.noisier(share), gaps, sealed, spec, rung)
        if not all(found[gap.name].bound <= gap.limit for gap in gaps):
            break
        if share:
            # If the climb ends here, the sealed rows chose this rung, and only the limits are shown to hold.
            found = {gap.name: found[gap.name]._replace(bound=min(gap.limit, 1.0)) for gap in gaps}
        passed = share, found
    return passed


def _certificates(
    model: NoisyEncoder, gaps: list[ParityGap], sealed: Rows, spec: ProblemSpec, rung: int
) -> dict[str, Certificate]:
    with RandomStream(spec.seed + 1 + rung, spec.device):
        outputs = outputs_of(model, sealed)
        found = {gap.name: gap.certificate(outputs) for gap in gaps}
    return Processes().first(found)  # All must take the same next step, whatever their rounding.


def gap_floor(gap: Gap, spec: ProblemSpec, rows_at_least: float = 1e-9) -> float:
    """The bound that pure noise gets on the sealed rows."""
    counts = Strata(spec.task, gap.of, gap.given, gap.name).of_counts(spec.sealed_counts)
    risk = (1 - gap.confidence) * spec.risk_share
    return min(1.0, float(least_bounds(counts.clamp(min=rows_at_least), risk).max()))


def refuse_if_unsupported(gap: Gap, spec: ProblemSpec) -> None:
    least = partial(gap_floor, gap, spec)
    if least(1e-9) < gap.limit:
        return
    strata, sealed_share = Strata(spec.task, gap.of, gap.given, gap.name), spec.sealed_share
    counts = strata.of_counts(spec.sealed_counts)
    stratum, group = divmod(int(counts.argmin()), counts.shape[1])
    among = {"nothing": "", "label": " in one class of the label", "positive": " in the positive class"}[
        gap.given
    ]
    share, rows = (1.0, "sealed rows") if sealed_share is None else (sealed_share, "rows")
    problem = (
        f"'{gap.name}' cannot be certified at {gap.limit:g}: even pure noise would get {least(1e-9):.3g}. "
        f"The group {strata.groups.names[group]} has about {counts[stratum, group] / share:,.0f} "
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
