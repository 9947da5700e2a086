"""Randomness that is secret, and the same whenever the same row is released."""

import hashlib
import operator
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lagopt import Processes

from .._features.task import Rows, content_of
from .._table.ids import id_texts
from . import aes

FIRST_GENERATOR, NEW_GENERATOR = "shake-256", "aes-256"


def new_key(seed: int | None, rows: Rows, weights: Iterable[Tensor]) -> bytes:
    """A seed reproduces the key only together with the whole table, so that the seed is no secret."""
    if seed is None:
        return Processes().first(secrets.token_bytes(32))
    digest = hashlib.sha256(str(seed).encode() + content_of(rows, with_group=True).tobytes())
    for tensor in weights:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return Processes().first(digest.digest())


def keyed_uniforms(
    key: bytes, generator: str, content: NDArray[np.int16], ids: NDArray[Any], count: int
) -> NDArray[np.float64]:
    """For each row, `count` numbers between 0 and 1, from a keyed hash of its content and id."""
    cells = np.ascontiguousarray(content, dtype="<i2").view(np.uint8)
    words = _GENERATORS[generator](key, cells, ids, count)
    uniform: NDArray[np.float64] = ((words >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52
    return uniform


def stored_generator(description: Mapping[str, Any]) -> str:
    """An encoder keeps its generator for good: another would give every row a second z."""
    if (name := description.get("generator", FIRST_GENERATOR)) not in _GENERATORS:
        raise ValueError(f"Its noise comes from {name!r}, which this lagopt lacks. Upgrade lagopt.")
    return str(name)


def _aes(key: bytes, cells: NDArray[np.uint8], ids: NDArray[Any], count: int) -> NDArray[np.uint64]:
    digests = aes.digests(aes.subkey(key, "digest"), id_texts(ids), cells)
    return aes.stream(aes.subkey(key, "stream"), digests, count)


def _shake(key: bytes, cells: NDArray[np.uint8], ids: NDArray[Any], count: int) -> NDArray[np.uint64]:
    # Every row's content has one length, so the id after it cannot be mistaken for a part of it.
    heads = np.hstack([np.broadcast_to(np.frombuffer(key, np.uint8), (len(cells), len(key))), cells])
    names = map(str.encode, map(str, ids.tolist()))
    messages = map(operator.add, heads.view(f"V{heads.shape[1]}").ravel().tolist(), names)
    digests = b"".join(map(operator.methodcaller("digest", 8 * count), map(hashlib.shake_256, messages)))
    return np.frombuffer(digests, dtype="<u8").reshape(-1, count)


_GENERATORS = {"aes-256": _aes, "shake-256": _shake}
