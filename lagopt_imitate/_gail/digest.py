"""One number that stands for some tensors."""

import hashlib
from collections.abc import Iterable

from torch import Tensor


def digest(tensors: Iterable[Tensor]) -> int:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(tensor.detach().numpy().tobytes())
    return int.from_bytes(hashed.digest()[:7])
