"""The one z that each row is released as.

Two draws of a row average towards its mean, which gives the groups away. So a row's noise is a keyed hash of
its id and content: the same at every call, independent between people, and new when the row changes.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor

from .._features import STEPS_BETWEEN_KNOTS
from .encoder import Encoded, Encoder
from .task import Rows

_BLOCK = 512


def derive_key(seed: int, encoder: Encoder, rows: Rows) -> bytes:
    """A key that a seed reproduces only together with the whole table, so that the seed is no secret."""
    digest = hashlib.sha256(str(seed).encode())
    tensors: Iterable[Tensor] = [_content(rows), *encoder.state_dict().values()]
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.digest()


@torch.no_grad()
def sample(encoder: Encoder, key: bytes, rows: Rows, ids: NDArray[Any]) -> Iterable[Encoded]:
    """The released z, a block of rows at a time."""
    device = encoder.columns.scores.device
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        noise = _noise(
            key, _content(block, bool(encoder.n_groups)), ids[start : start + _BLOCK], encoder.n_components
        )
        # A matrix product rounds by its size, so every block is padded to the same one.
        padded = block[torch.arange(_BLOCK) % len(block)].to(device)
        mean, log_std = encoder.law(padded)
        mean, log_std, std = (part[: len(block)] for part in (mean, log_std, log_std.exp()))
        yield Encoded(mean + std * noise.to(device), mean, log_std, block.to(device))


def _content(rows: Rows, with_group: bool = True) -> Tensor:
    parts = [rows.flags, rows.categories, rows.bins]
    if with_group:
        parts.append(rows.group[:, None])
        if rows.lean is not None:
            parts.append(rows.lean[:, None] * STEPS_BETWEEN_KNOTS)
    return torch.cat([part.to(torch.int16) for part in parts], dim=1)


def _noise(key: bytes, content: Tensor, ids: NDArray[Any], dimensions: int) -> Tensor:
    # Every row's content has one length, so the id after it cannot be mistaken for a part of it.
    digests = b"".join(
        hashlib.shake_256(key + row.tobytes() + str(name).encode()).digest(8 * dimensions)
        for row, name in zip(content.cpu().numpy().astype("<i2"), ids.tolist(), strict=True)
    )
    uniform = ((np.frombuffer(digests, dtype="<u8") >> np.uint64(12)) + 0.5) / 2.0**52
    return torch.from_numpy(ndtri(uniform).reshape(-1, dimensions)).float()
