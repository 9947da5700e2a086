"""Python objects as bytes, for the other processes of the same job."""

import hashlib
import io
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._batches import leaves_of


class _Pickler(pickle.Pickler):
    """torch's own pickles name a tensor's GPU, and hold all of the storage that it is a slice of."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return NotImplemented
        if is_dense(value):
            return _tensor, (bytearray(as_bytes(value).cpu().numpy().data), value.dtype, tuple(value.shape))
        return value.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _tensor(content: bytearray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    if not content:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(content, dtype=dtype).reshape(shape).clone()


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_quantized


def as_bytes(tensor: Tensor) -> Tensor:
    flat = tensor.detach().resolve_conj().reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)


def dumps(value: object) -> bytes:
    """`pickle.loads` reads it, with every tensor on the CPU and without gradient."""
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def fingerprint(batches: Iterable[Any]) -> str:
    """Of the arrays, numbers and texts in these batches."""
    hashed = hashlib.sha256()
    for leaf in (leaf for batch in batches for leaf in leaves_of(batch)):
        if isinstance(leaf, np.ndarray):
            hashed.update(repr(leaf.tolist()).encode() if leaf.dtype.hasobject else leaf.tobytes())
        elif isinstance(leaf, str | bytes | int | float) or (isinstance(leaf, Tensor) and not leaf.is_sparse):
            hashed.update(dumps(leaf))
    return hashed.hexdigest()


def portable(error: BaseException) -> BaseException:
    """The error, or one with its text if it would not survive the trip."""
    try:
        pickle.loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
