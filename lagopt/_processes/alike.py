"""Refusing processes that were given different problems. Rank 0's verdict would not be that of them all."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._batches import leaves_of
from .group import Group
from .serialisation import dumps

_REMEDY = (
    "Seed whatever makes or shuffles the data, such as torch.manual_seed(0) at the top of the script. If "
    "each process has its own rows, wrap its batches in Processes.sharded(...)."
)


def require_same_settings(group: Group, settings: Mapping[str, object]) -> None:
    first, *rest = group.every("the start of a run", dict(settings))
    if differing := [key for key, value in first.items() if any(each.get(key) != value for each in rest)]:
        raise ValueError(
            f"The processes solve different problems: they differ in {', '.join(differing)}. To give each "
            "its own, solve it in `with Processes.alone():`."
        )


def require_same_batches(group: Group, batches: Iterable[Any], argument: str) -> None:
    if len(set(group.every("the data", _fingerprint(batches)))) > 1:
        raise ValueError(f"{argument}= differs between the processes. {_REMEDY}")


def require_own_batches(group: Group, batches: Iterable[Any], argument: str) -> None:
    """Rows that count twice would make an audit's interval too narrow."""
    found = set(group.every("the shards", _fingerprint(batches)))
    if len(found) == 1 and found != {_fingerprint([])}:
        raise ValueError(
            f"{argument}= is called sharded, but every process has the same rows. Leave out "
            "Processes.sharded(...), or give each its own part."
        )


def require_same_values(group: Group, values: list[float]) -> None:
    """This finds data that a term holds itself, and batches that cannot be looked into."""
    found = torch.tensor(group.every("the first values", values), dtype=torch.float64)
    if not torch.allclose(found, found[:1], rtol=1e-3, atol=1e-6, equal_nan=True):
        raise ValueError(f"From one start, the terms have different values on the processes. {_REMEDY}")


def _fingerprint(batches: Iterable[Any]) -> bytes:
    hashed = hashlib.sha256()
    for batch in batches:
        for leaf in leaves_of(batch):
            if isinstance(leaf, np.ndarray):
                hashed.update(repr(leaf.tolist()).encode() if leaf.dtype.hasobject else leaf.tobytes())
            elif isinstance(leaf, str | bytes | int | float) or (
                isinstance(leaf, Tensor) and not leaf.is_sparse
            ):
                hashed.update(dumps(leaf))
    return hashed.digest()
