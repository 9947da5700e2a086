"""Whether more steps at the full learning rate would still help."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._layout import Layout
from .validator import Evaluation

LATEST_READ = 4
_FEWEST_EVALUATIONS = 6
_SETTLED_SHARE = 0.3
_STEADY_SHARE = 0.8


def has_levelled_off(
    steps: Sequence[float], kept: Sequence[Evaluation], layout: Layout, tolerance: float
) -> bool:
    """True if the last third of the evaluations gained little, and barely moved the multipliers.

    All are compared by the Lagrangian at the latest multipliers, so that a trade for feasibility is no loss.
    `steps` are those of all. `kept` has the first, the `LATEST_READ` last, and some from each third.
    """
    if len(steps) < _FEWEST_EVALUATIONS:
        return False
    thirds = 2 * len(steps) // 3
    middle, split = (sum(each.step < steps[index] for each in kept) for index in (thirds // 2, thirds))
    latest, earlier = _mean_multipliers(kept[split:]), _mean_multipliers(kept[middle:split])
    if (latest - earlier).abs().sum() > _SETTLED_SHARE * torch.maximum(latest.abs(), earlier.abs()).sum():
        return False
    # The sum above overlooks a small multiplier that is still on its way to the floor, or up from it.
    sizes = torch.stack([each.multipliers for each in kept[-LATEST_READ:]]).cpu().double().abs_()
    factors = sizes[1:] / sizes[:-1]
    if ((factors < 1 - _SETTLED_SHARE).all(0) | (factors > 1 + _SETTLED_SHARE).all(0)).any():
        return False
    violations = (layout.violation(each.values).masked_fill(layout.off, 0).cpu().double() for each in kept)
    objectives = torch.tensor([each.objective for each in kept], dtype=torch.float64)
    merits = objectives + torch.stack([each @ latest for each in violations])
    gain = float(merits[:split].min() - merits[split:].min())
    # The smaller scale: neither a bad start nor a constant in the objective may end the search early.
    return gain <= tolerance * min(abs(kept[-1].objective), abs(float(merits[0] - merits.min())))


def _mean_multipliers(evaluations: Sequence[Evaluation]) -> Tensor:
    first, *rest = (each.multipliers for each in evaluations)
    return sum((each.cpu() for each in rest), first.cpu().double()) / len(evaluations)


def falls_steadily(objectives: Sequence[float]) -> bool:
    """True if the later evaluations each gained, and their second half about as much as their first."""
    gains = -torch.tensor(objectives[len(objectives) // 3 :], dtype=torch.float64).diff()
    if len(gains) < 3 or (gains <= 0).any():
        return False
    earlier, later = gains.tensor_split(2)
    return bool(later.mean() >= _STEADY_SHARE * earlier.mean())
