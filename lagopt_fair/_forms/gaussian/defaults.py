"""What is chosen for the user. All of it follows from the stated terms and from the training rows' counts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lagopt import AdaptivePI, Constraint, DescentAscent, Multiplier, Objective, inspect_term

from ..._features.task import Task
from ..._precision import on_cpu
from ..._terms.adversary import GroupLimit
from ..._terms.encoded import Encoded
from ..._terms.leakage import Leakage
from ..._terms.measured import Rate
from ..._terms.objectives import LabelLoss
from ..._terms.strata import Strata
from .gaps import ParityGap

_PASSES, _MOST_STEPS = 12, 10_000


class Defaults(NamedTuple):
    n_components: int
    solver: DescentAscent
    multipliers: dict[str, Multiplier]
    batch_size: int = 256
    least_std: float = 0.0
    gain: float = 1.0
    rate: float | None = None


def choose(
    objectives: Sequence[Objective[Encoded]], limits: Sequence[Constraint[Encoded]], task: Task
) -> Defaults:
    active = [limit for limit in limits if isinstance(limit, GroupLimit) and math.isfinite(limit.limit)]
    gaps = [limit for limit in active if isinstance(limit, ParityGap)]
    # An adversary takes all its steps on one batch. At full size, several would learn it by heart.
    calm = 1 / max([1, *(limit.steps for limit in active)])

    def steps(at_least: int, batch_size: int = 256) -> int:
        return min(max(_PASSES * int(task.counts.sum()) // batch_size, at_least), _MOST_STEPS)

    if all(isinstance(term, LabelLoss) for term in objectives):
        # A label is soon learned by heart, so go gently. And learn it first: a z that hides the groups from
        # the start settles on features that tell little of either.
        # Near the certificate's floor, the adversary must be calm to resolve the limit at all, and its noise
        # must not be mistaken for slack to spend on the rate.
        nats = min((_nats_that_fit(gap, task) for gap in gaps), default=math.inf)
        tight = nats < 2
        return Defaults(
            rate=max(nats, 0.7) if tight else None,
            n_components=min(len(task.needed_label("label").classes) - 1, 4) if gaps else 10,
            solver=DescentAscent(
                lr=3e-3,
                adversary_lr=calm * (1e-3 if tight else 5e-3),
                weight_decay=0.2,
                steps=steps(1_800),
                repairs=3,
            ),
            multipliers={limit.name: Multiplier(start=0.02 if limit in gaps else 0.2) for limit in active},
        )
    if gaps:
        return Defaults(
            n_components=min(max(round(min(_nats_that_fit(gap, task) for gap in gaps) - 0.4), 2), 10),
            solver=DescentAscent(
                lr=1e-2, adversary_lr=calm * 5e-3, steps=steps(2_700), tolerance=None, repairs=3
            ),
            multipliers={gap.name: Multiplier(start=20.0) for gap in gaps},
            # Tight clusters in z each add to the gap, and are too small for the adversary to see.
            least_std=0.25,
        )
    # Fewer and larger steps reach a given L_r sooner, but leave the groups in clusters too small for the
    # adversary, which the audit then finds.
    solver = DescentAscent(
        lr=1.2e-2,
        steps=steps(2_000, 384),
        adversary_lr=calm * 6e-3,
        rule=AdaptivePI(proportional=0.25),
        repairs=3,
    )
    return Defaults(10, solver, {}, batch_size=384, gain=0.25)


def unstated_rate(
    limits: Sequence[Constraint[Encoded]], n_components: int, chosen: float | None
) -> list[Rate]:
    """With no rate limit the noise vanishes, and z hides the groups in detail too fine for any adversary.

    Any other limit that is blind to such detail says so with `needs_rate`.
    """
    if chosen is None:
        active = [inspect_term(each) for each in limits if on_cpu(each.limit).isfinite().any()]
        parts = [part for info in active for part in info.walk()]
        needed = any(isinstance(part.term, Leakage) or part.hints.needs_rate for part in parts)
        if not needed or any(isinstance(limit, Rate) for limit in limits):
            return []
        chosen = min(max(3.0, n_components), 30.0)
    return [_DefaultRate(chosen)]


class _DefaultRate(Rate):
    """It steers training, and is no part of the verdict."""

    def __init__(self, limit: float) -> None:
        super().__init__(limit, name="default_rate")
        self.tolerance = limit


def _nats_that_fit(gap: ParityGap, task: Task) -> float:
    """About the rate that the certificate can bear, which is ln(rows * limit ** 2) less a constant."""
    fewest = float(Strata(task, gap.of, gap.given, gap.name).counts.min())
    return math.log(1 + fewest * gap.limit**2) - 1.6
