"""The arrays that SQP computes with."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


def array(tensor: Tensor) -> Array:
    return np.asarray((tensor if tensor.is_cpu else tensor.cpu()).numpy(), dtype=np.float64)


def largest(vector: Array) -> float:
    """The largest magnitude, and 0 for no entries."""
    sizes = abs(vector)
    return float(sizes[sizes.argmax()]) if len(sizes) else 0.0  # Quicker than max.
