"""The one z that each row is released as.

Two draws of a row average towards its mean, which gives the groups away. So a row's noise is a keyed hash of
its id and content: the same at every call, independent between people, and new when the row changes.

A float32 sum of mean and noise can reach only some floats, and which ones tells the row. So z is drawn in
float64 and rounded to a grid: what is released is then a function of a Gaussian sample alone.
"""

import hashlib
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor

from .._features import STEPS_BETWEEN_KNOTS
from .encoder import Encoded, Encoder
from .task import Rows

GRID = 2.0**-14


def derive_key(seed: int, encoder: Encoder, rows: Rows) -> bytes:
    """A key that a seed reproduces only together with the whole table, so that the seed is no secret."""
    digest = hashlib.sha256(str(seed).encode())
    tensors: Iterable[Tensor] = [_content(rows), *encoder.state_dict().values()]
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.digest()


@torch.no_grad()
def sample(encoder: Encoder, key: bytes, rows: Rows, ids: NDArray[Any]) -> Iterator[Encoded]:
    """The released z, a block of rows at a time."""
    device = encoder.columns.scores.device
    size = 2048 if encoder.columns.n_inputs < 4096 else 256
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        noise = _noise(key, content_of(encoder, block), ids[start : start + size], encoder.n_components)
        # A matrix product rounds by its size, so every block is padded to the same one.
        padded = (block if len(block) == size else block[torch.arange(size) % len(block)]).to(device)
        with torch.autocast(device.type, enabled=False):
            mean, log_std = (part[: len(block)] for part in encoder.law(padded))
        yield Encoded(_on_grid(mean, log_std, noise).to(device), mean, log_std, block.to(device))


def content_of(encoder: Encoder, rows: Rows) -> NDArray[np.int16]:
    """All that the encoder sees of each row."""
    return _content(rows, bool(encoder.n_groups)).cpu().numpy()


def _on_grid(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """On the CPU, since not every device has float64."""
    z = mean.cpu().double() + log_std.cpu().double().exp() * noise
    # Adding 0 turns -0 into 0. Past 1,024, every float32 is on the grid, so the cast stays on it.
    return ((z / GRID).round() * GRID + 0.0).float()


def _content(rows: Rows, with_group: bool = True) -> Tensor:
    parts = [rows.flags, rows.categories, rows.bins]
    if with_group:
        parts.append(rows.group[:, None])
        if rows.lean is not None:
            parts.append(rows.lean[:, None] * STEPS_BETWEEN_KNOTS)
    return torch.cat([part.to(torch.int16) for part in parts], dim=1)


def _noise(key: bytes, content: NDArray[np.int16], ids: NDArray[Any], dimensions: int) -> Tensor:
    # Every row's content has one length, so the id after it cannot be mistaken for a part of it.
    cells = np.ascontiguousarray(content, dtype="<i2").view(np.uint8)
    heads = np.hstack([np.broadcast_to(np.frombuffer(key, np.uint8), (len(cells), len(key))), cells])
    # This is most of a transform's time, so no Python code runs for a row.
    names = map(str.encode, map(str, ids.tolist()))
    messages = map(operator.add, heads.view(f"V{heads.shape[1]}").ravel().tolist(), names)
    digests = b"".join(map(operator.methodcaller("digest", 8 * dimensions), map(hashlib.shake_256, messages)))
    uniform = ((np.frombuffer(digests, dtype="<u8") >> np.uint64(12)) + 0.5) / 2.0**52
    return torch.from_numpy(ndtri(uniform).reshape(-1, dimensions))
