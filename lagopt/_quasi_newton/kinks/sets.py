"""Every kink is the support function of a convex set Y:  kink(u) = max over y in Y of <y, u>."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor


class ConvexSet(Protocol):
    """A set over the last `ndim` dimensions of a tensor. The earlier ones list separate kinks."""

    ndim: ClassVar[int]

    def project(self, z: Tensor) -> Tensor: ...


# Evaluates a set's support function, or a smooth stand-in for it.
Support = Callable[[ConvexSet, Tensor], Tensor]


@dataclass(frozen=True)
class Interval:
    """[-1, 1] gives abs, and [0, 1] gives relu."""

    low: float
    high: float
    ndim: ClassVar[int] = 0

    def project(self, z: Tensor) -> Tensor:
        return z.clamp(self.low, self.high)


@dataclass(frozen=True)
class Ball:
    """Gives the 2-norm."""

    ndim: ClassVar[int] = 1

    def project(self, z: Tensor) -> Tensor:
        return z / z.square().sum(dim=-1, keepdim=True).sqrt().clamp(min=1.0)


@dataclass(frozen=True)
class Largest:
    """Entries between 0 and 1 that add up to k. Gives the sum of the k largest entries."""

    k: int
    ndim: ClassVar[int] = 1

    def project(self, z: Tensor) -> Tensor:
        """clamp(z - t, 0, 1), for the t that makes the sum k. The sum is linear between breakpoints."""
        if z.shape[-1] == 2 and self.k == 1:
            return ((z - z.flip(-1) + 1) / 2).clamp(0.0, 1.0)
        # t is within 1 below the k-th largest entry, so nothing is lost by this, and infinities go.
        z = (z - z.topk(self.k).values[..., -1:]).clamp(-1.0, 1.0)
        breaks, order = torch.cat([z, z - 1], dim=-1).sort(descending=True)
        slopes = torch.where(order < z.shape[-1], 1, -1).cumsum(dim=-1)
        sums = (slopes[..., :-1] * -breaks.diff()).cumsum(dim=-1)
        last = (sums[..., :-1] < self.k).sum(dim=-1, keepdim=True)
        surplus = (sums.gather(-1, last) - self.k) / slopes.gather(-1, last).clamp(min=1)
        return (z - breaks.gather(-1, last + 1) - surplus).clamp(0.0, 1.0)


@dataclass(frozen=True)
class LargestEigenvalues:
    """Symmetric matrices whose eigenvalues are in `Largest(k)`. Gives the sum of the k largest."""

    k: int
    ndim: ClassVar[int] = 2

    def project(self, z: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(z)
        projected: Tensor = vectors * Largest(self.k).project(values)[..., None, :] @ vectors.mT
        return projected


@dataclass(frozen=True)
class LargestSingularValues:
    """Matrices whose singular values are at most 1, and at most k in all. Gives the sum of the k largest."""

    k: int
    ndim: ClassVar[int] = 2

    def project(self, z: Tensor) -> Tensor:
        left, values, right = torch.linalg.svd(z, full_matrices=False)
        projected: Tensor = left * Largest(self.k).project(values).minimum(values)[..., None, :] @ right
        return projected
