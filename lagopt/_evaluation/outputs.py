"""The frozen model's outputs on some data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .._batches import moved
from .._loaders import reseeded


@dataclass(frozen=True)
class Outputs:
    """What the model returns for each batch of some data, computed anew on each pass.

    Attributes:
        needs_grad: Whether the model or a term takes derivatives, so that the graph must be recorded.
    """

    model: Callable[[Any], Any]
    data: Iterable[Any]
    device: torch.device
    needs_grad: bool = False

    def __iter__(self) -> Iterator[Any]:
        return map(self.of, self.batches())

    @property
    def is_one_batch(self) -> bool:
        """Whether that is known before a pass."""
        return isinstance(self.data, list | tuple) and len(self.data) == 1

    def batches(self) -> Iterator[Any]:
        with reseeded(self.data):
            for batch in self.data:
                yield moved(batch, self.device)

    def of(self, batch: object) -> Any:
        with torch.set_grad_enabled(self.needs_grad):
            return self.model(batch)
