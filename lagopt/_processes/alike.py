"""Refusing processes that were given different problems. Rank 0's verdict would not be that of them all."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from .._loaders import reseeded
from .._randomness import RandomStream
from .communicator import Communicator
from .serialisation import fingerprint
from .shards import AllShards

_REMEDY = (
    "Seed whatever makes or shuffles the data, such as torch.manual_seed(0) at the top of the script. If "
    "each process has its own rows, wrap its batches in Processes.sharded(...)."
)


def require_same_settings(communicator: Communicator, settings: Callable[[], Mapping[str, object]]) -> None:
    if communicator.count == 1:
        return
    first, *rest = communicator.every("the start of a run", dict(settings()))
    if differing := [key for key, value in first.items() if any(each.get(key) != value for each in rest)]:
        raise ValueError(
            f"The processes solve different problems: they differ in {', '.join(differing)}. To give each "
            "its own, solve it in `with Processes.alone():`."
        )


def require_same_data(
    communicator: Communicator,
    data: Iterable[Any] | None,
    validation: Iterable[Any] | None,
    test: Iterable[Any] | None,
) -> None:
    """Every row that is judged is compared, and the first batch of those that are only trained on."""
    given = {"data": data, "validation": validation, "test": test}
    for name, batches in given.items() if communicator.count > 1 else ():
        is_sharded, is_judged = isinstance(batches, AllShards), name != "data" or validation is None
        if len(set(communicator.every("the kind of data", (batches is None, is_sharded)))) > 1:
            raise ValueError(f"{name}= is given, or sharded, on some processes only.")
        if batches is None or (is_sharded and not is_judged):
            continue
        own = batches.own if isinstance(batches, AllShards) else batches
        with RandomStream(0, communicator.device), reseeded(own):
            found = set(communicator.every("the data", fingerprint(islice(own, None if is_judged else 1))))
        if not is_sharded and len(found) > 1:
            raise ValueError(f"{name}= differs between the processes. {_REMEDY}")
        # Rows that count twice would make an audit's interval too narrow.
        if is_sharded and len(found) == 1 and found != {fingerprint([])}:
            raise ValueError(
                f"{name}= is called sharded, but every process has the same rows. Leave out "
                "Processes.sharded(...), or give each its own part."
            )


def require_same_values(
    communicator: Communicator, objective: float, values: Iterable[float] | Tensor
) -> None:
    """This finds data that a term holds itself, and batches that cannot be looked into."""
    if communicator.count == 1:
        return
    told = communicator.every("the first values", [objective, *map(float, values)])
    found = torch.tensor(told, dtype=torch.float64)
    if not torch.allclose(found, found[:1], rtol=1e-3, atol=1e-6, equal_nan=True):
        raise ValueError(f"From one start, the terms have different values on the processes. {_REMEDY}")
