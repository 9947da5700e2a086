"""Where a cell goes, so that cells of one law come to have another."""

import torch
from torch import Tensor
from torch.nn import functional


def coupled(source: Tensor, target: Tensor, level: Tensor, kept: Tensor) -> Tensor:
    """Rows by the chances of each new level, for a cell that is at `level`.

    The share `kept` of the mass min(source, target) stays where it is. The rest is paired quantile to
    quantile. At 1 the fewest cells change, and at 0 they move the least far.
    """
    common = kept * torch.minimum(source, target)
    here = level[:, None]
    surplus = source - common
    top = surplus.cumsum(1).gather(1, here)
    edges = functional.pad((target - common).cumsum(1), (1, 0))
    moves = torch.clamp(edges, top - surplus.gather(1, here), top).diff(dim=1)
    mass = moves.scatter_add(1, here, common.gather(1, here) + 1e-12)
    return mass / mass.sum(1, keepdim=True)


def drawn(chances: Tensor, level: Tensor, uniform: Tensor) -> Tensor:
    """Low numbers stay, so a weaker move changes no cell that a stronger one leaves."""
    stays = chances.gather(1, level[:, None])
    bounds = chances.scatter(1, level[:, None], 0.0).cumsum(1)
    past = uniform[:, None] - stays
    # Rounding can leave the last bound short of 1.
    other = (bounds <= past).sum(1)
    return torch.where((past[:, 0] < 0) | (other == chances.shape[1]), level, other)
