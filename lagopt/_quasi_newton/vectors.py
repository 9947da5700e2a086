"""Two small operations on flat vectors."""

import torch
from torch import Tensor


def max_norm(vector: Tensor) -> float:
    """The largest magnitude, and 0 for no entries."""
    return float(vector.abs().max()) if vector.numel() else 0.0


def standard_normal(like: Tensor, seed: int) -> Tensor:
    """Random numbers that depend on `seed` alone, so that a resumed run draws the same."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like)
