"""How much a row belongs to each group.

A row is wholly in its `group`, unless u is continuous. Then the groups are triangular kernels, one at each
knot, and a row that lies between two knots gives the share `|lean|` to the next group up (or down, if
negative). The kernels' mean weights w_k are the kernel estimate of p(u), and a guess p(k | z) is a density:

    p(u | z) / p(u) = sum over k of w_k(u) p(k | z) / p(k)

The weights sum to 1 everywhere, so this density is normalised whatever u's law is. Ties and heaps in u then
add no constant that the encoder cannot remove.
"""

import torch
from torch import Tensor

from .._networks import one_hot
from .._precision import float64_device, in_float64


def weights(group: Tensor, lean: Tensor | None, n_groups: int) -> Tensor:
    """Rows by groups."""
    if lean is None:
        return one_hot(group, n_groups)
    return torch.lerp(
        one_hot(group, n_groups), one_hot(neighbour(group, lean), n_groups), lean.abs()[:, None]
    )


def counts(group: Tensor, lean: Tensor | None, stratum: Tensor, shape: tuple[int, int]) -> Tensor:
    """The rows' total weight, strata by groups, on their `float64_device`."""
    device = float64_device(group.device)
    group, stratum = group.to(device), stratum.to(device)
    total = torch.zeros(shape, dtype=torch.float64, device=device)
    if lean is None:
        return total.index_put_((stratum, group), total.new_ones(()), accumulate=True)
    lean = in_float64(lean)
    share = lean.abs()
    total.index_put_((stratum, group), 1 - share, accumulate=True)
    return total.index_put_((stratum, neighbour(group, lean)), share, accumulate=True)


def own(log_ratios: Tensor, group: Tensor, lean: Tensor | None) -> Tensor:
    """Each row's log p(u | z) - log p(u), from that figure for every group."""
    nearest = log_ratios.gather(1, group[:, None])[:, 0]
    if lean is None:
        return nearest
    other = log_ratios.gather(1, neighbour(group, lean)[:, None])[:, 0]
    return torch.logaddexp(nearest + (-lean.abs()).log1p(), other + lean.abs().log())


def neighbour(group: Tensor, lean: Tensor) -> Tensor:
    return group + lean.sign().long()
