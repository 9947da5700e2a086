"""Randomness that is secret, and the same whenever the same row is released."""

import hashlib
import operator
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lagopt import Processes

from .._features.task import Rows, content_of


def new_key(seed: int | None, rows: Rows, weights: Iterable[Tensor]) -> bytes:
    """A seed reproduces the key only together with the whole table, so that the seed is no secret."""
    if seed is None:
        return Processes().first(secrets.token_bytes(32))
    digest = hashlib.sha256(str(seed).encode() + content_of(rows, with_group=True).tobytes())
    for tensor in weights:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return Processes().first(digest.digest())


def keyed_uniforms(
    key: bytes, content: NDArray[np.int16], ids: NDArray[Any], count: int
) -> NDArray[np.float64]:
    """For each row, `count` numbers between 0 and 1, from a keyed hash of its content and id."""
    # Every row's content has one length, so the id after it cannot be mistaken for a part of it.
    cells = np.ascontiguousarray(content, dtype="<i2").view(np.uint8)
    heads = np.hstack([np.broadcast_to(np.frombuffer(key, np.uint8), (len(cells), len(key))), cells])
    # This is most of a transform's time, so no Python code runs for a row.
    names = map(str.encode, map(str, ids.tolist()))
    messages = map(operator.add, heads.view(f"V{heads.shape[1]}").ravel().tolist(), names)
    digests = b"".join(map(operator.methodcaller("digest", 8 * count), map(hashlib.shake_256, messages)))
    uniform: NDArray[np.float64] = ((np.frombuffer(digests, dtype="<u8") >> np.uint64(12)) + 0.5) / 2.0**52
    return uniform.reshape(-1, count)
