"""Python objects as bytes, for the other processes of the same job."""

import io
import pickle
from typing import Any

import torch
from torch import Tensor


class _Pickler(pickle.Pickler):
    """torch's own pickles name a tensor's GPU, and hold all of the storage that it is a slice of."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return NotImplemented
        if value.layout is torch.strided and not value.is_quantized:
            return _tensor, (bytearray(as_bytes(value).cpu().numpy().data), value.dtype, tuple(value.shape))
        return value.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _tensor(content: bytearray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    if not content:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(content, dtype=dtype).reshape(shape).clone()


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


def portable(error: BaseException) -> BaseException:
    """The error, or one with its text if it would not survive the trip."""
    try:
        pickle.loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
