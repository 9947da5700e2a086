"""Naming the terms that are not finite, and the limits that pull against each other."""

import torch
from torch import Tensor

from .._gradients import flat_gradient
from .._lagrangian import Reading, read_batch
from .._layout import Layout
from .._randomness import RandomStream
from .._solver import ProblemSpec
from .players import Players

_LEAST_PULL, _LEAST_OPPOSED = 1e-3, 0.1


def _read_afresh(spec: ProblemSpec, layout: Layout, players: Players, batch: object) -> Reading:
    """Each term's gradient needs a forward pass of its own, as not every graph can be used twice."""
    with RandomStream(0, spec.device):
        output = players.model(batch)
        return read_batch(layout, spec.objective(output), output)


def culprits(spec: ProblemSpec, layout: Layout, players: Players, batch: object, reading: Reading) -> str:
    """The terms whose value on this batch, or else whose gradient, is not finite."""
    terms = reading.terms(layout)
    if names := [name for name, value in terms.items() if not value.isfinite().all()]:
        return ", ".join(names)
    for name in terms:
        value = _read_afresh(spec, layout, players, batch).terms(layout)[name]
        if not flat_gradient(value, players.trained).isfinite().all():
            names.append(name)
    return f"the gradient of {', '.join(names)}" if names else ""


def in_conflict(
    spec: ProblemSpec, layout: Layout, players: Players, batch: object, multipliers: Tensor, stuck: Tensor
) -> Tensor:
    """Mark the `stuck` entries, and the constraints that pull hard against the others.

    The pull, multiplier times gradient, is free of a constraint's units, which the multiplier is not. One
    that only pulls against the objective is a bystander.
    """
    pulls = []
    for index, where in enumerate(layout.slices.values()):
        reading = _read_afresh(spec, layout, players, batch)
        weights = torch.where(reading.seen, layout.sign * multipliers, 0.0)
        pulls.append(flat_gradient(reading.parts[index].reshape(-1) * weights[where], players.trained))
    total, least = torch.stack(pulls).sum(0), _LEAST_PULL * max(pull.norm() for pull in pulls)
    opposed = [pull.norm() > least and pull @ (pull - total) > _LEAST_OPPOSED * pull @ pull for pull in pulls]
    marked = stuck | layout.entries_of(map(bool, opposed))
    return spec.communicator.first("a conflict", marked)
