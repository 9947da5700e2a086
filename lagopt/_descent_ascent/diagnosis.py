"""Why a problem has no solution: limits that pull against each other, or an objective with no floor."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .._layout import Layout
from .._randomness import RandomStream
from .._solver import ProblemSpec
from .evaluator import Check
from .gradients import flat_gradient
from .players import Players
from .readings import Reading, read_batch
from .referee import Referee

_LEAST_PULL, _LEAST_OPPOSED = 1e-3, 0.1
_STRIDE, _STRIDES = 8.0, 14
_LEADING_SHARE = 0.2


def read_afresh(spec: ProblemSpec, layout: Layout, players: Players, batch: object) -> Reading:
    """Each term's gradient needs a forward pass of its own, as not every graph can be used twice."""
    with RandomStream(0, spec.device):
        return read_batch(spec, layout, players.model(batch))


def culprits(spec: ProblemSpec, layout: Layout, players: Players, batch: object, reading: Reading) -> str:
    """The terms whose value on this batch, or else whose gradient, is not finite."""
    terms = reading.terms(layout)
    if names := [name for name, value in terms.items() if not value.isfinite().all()]:
        return ", ".join(names)
    for name in terms:
        value = read_afresh(spec, layout, players, batch).terms(layout)[name]
        if not flat_gradient(value, players.trained).isfinite().all():
            names.append(name)
    return f"the gradient of {', '.join(names)}" if names else ""


def in_conflict(
    spec: ProblemSpec, layout: Layout, players: Players, batch: object, prices: Tensor, stuck: Tensor
) -> Tensor:
    """Mark the `stuck` entries, and the constraints that pull hard against the others.

    The pull, multiplier times gradient, is free of a constraint's units, which the multiplier is not. One
    that only pulls against the objective is a bystander.
    """
    pulls = []
    for index, where in enumerate(layout.slices.values()):
        reading = read_afresh(spec, layout, players, batch)
        weights = torch.where(reading.seen, layout.sign * prices, 0.0)
        pulls.append(flat_gradient(reading.parts[index].reshape(-1) * weights[where], players.trained))
    total, least = torch.stack(pulls).sum(0), _LEAST_PULL * max(pull.norm() for pull in pulls)
    opposed = [pull.norm() > least and pull @ (pull - total) > _LEAST_OPPOSED * pull @ pull for pull in pulls]
    return stuck | layout.spread([float(each) for each in opposed]).bool()


def fall_ahead(players: Players, referee: Referee, here: Check, origins: list[list[Tensor]]) -> float:
    """How far the objective falls within the limits, further along the way from an earlier iterate.

    It is infinite if there is no floor, which Adam's bounded steps would never show. A frozen adversary can
    always be fooled, and an audit is too slow, so with either there is no such test.
    """
    if players.opposed or not here.judged or not math.isfinite(referee.rank(here)[1]):
        return 0.0
    present = players.snapshot()
    try:
        falls = [
            _fall_along(ray, players, referee, here, present)
            for origin in origins
            for ray in _rays(present[: len(players.trained)], origin)
        ]
        return max(falls, default=0.0)
    finally:
        players.restore(present)


def _rays(present: list[Tensor], origin: list[Tensor]) -> Iterator[list[Tensor]]:
    way = [now - then for now, then in zip(present, origin, strict=False)]
    longest = max((float(part.abs().max()) for part in way if part.numel()), default=0.0)
    if longest > 0:
        yield way
        # Settled parameters still jitter, and far out their jitter would hide the fall.
        yield [part * (part.abs() >= _LEADING_SHARE * longest) for part in way]


def _fall_along(
    ray: list[Tensor], players: Players, referee: Referee, here: Check, present: list[Tensor]
) -> float:
    cost, fallen, last_gain = referee.rank(here)[1], 0.0, 0.0
    for stride in range(1, _STRIDES + 1):
        far = [start + _STRIDE**stride * part for start, part in zip(present, ray, strict=False)]
        players.restore([*far, *present[len(far) :]])
        players.keep_in_bounds()
        try:
            check = referee.check(here.step, here.multipliers)
        except (ValueError, RuntimeError):
            return fallen  # The model refuses such weights.
        if check.objective == -math.inf:
            return fallen if referee.beyond(check.values).any() else math.inf
        broken, further = referee.rank(check)
        gain = cost - further
        # The gains of a logarithm stay level; those of anything with a floor die away.
        if broken or gain <= 0.7 * last_gain:
            return fallen
        cost, fallen, last_gain = further, fallen + gain, gain
    return math.inf
