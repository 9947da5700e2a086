"""Whether more steps at the full learning rate would still help."""

from collections.abc import Sequence

import torch
from torch import Tensor

_FEWEST_EVALUATIONS = 6
_SETTLED_SHARE = 0.3
_STEADY_SHARE = 0.8


def has_levelled_off(
    objectives: Sequence[float], violations: Sequence[Tensor], multipliers: Sequence[Tensor], tolerance: float
) -> bool:
    """True if the last third of the evaluations gained little, and barely moved the multipliers.

    All are compared by the Lagrangian at the latest multipliers, so that a trade for feasibility is no loss.
    """
    if len(objectives) < _FEWEST_EVALUATIONS:
        return False
    split = 2 * len(objectives) // 3
    stacked = torch.stack(list(multipliers)).cpu().double()
    latest, earlier = stacked[split:].mean(0), stacked[split // 2 : split].mean(0)
    if (latest - earlier).abs().sum() > _SETTLED_SHARE * torch.maximum(latest.abs(), earlier.abs()).sum():
        return False
    # The sum above overlooks a small multiplier that is still on its way to the floor, or up from it.
    factors = stacked[-3:].abs() / stacked[-4:-1].abs()
    if ((factors < 1 - _SETTLED_SHARE).all(0) | (factors > 1 + _SETTLED_SHARE).all(0)).any():
        return False
    merits = (
        torch.tensor(objectives, dtype=torch.float64) + torch.stack(list(violations)).cpu().double() @ latest
    )
    gain = float(merits[:split].min() - merits[split:].min())
    # The smaller scale: neither a bad start nor a constant in the objective may end the search early.
    return gain <= tolerance * min(abs(objectives[-1]), abs(float(merits[0] - merits.min())))


def falls_steadily(objectives: Sequence[float]) -> bool:
    """True if the later evaluations each gained, and their second half about as much as their first."""
    gains = -torch.tensor(objectives[len(objectives) // 3 :], dtype=torch.float64).diff()
    if len(gains) < 3 or (gains <= 0).any():
        return False
    earlier, later = gains.tensor_split(2)
    return bool(later.mean() >= _STEADY_SHARE * earlier.mean())
