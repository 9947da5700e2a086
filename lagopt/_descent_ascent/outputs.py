"""The frozen model's outputs on some data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import combine, count_rows, map_tensors, moved, reseeded, tensors_in
from .._processes import AllShards
from .._randomness import RandomStream


class Outputs:
    """What the model returns for each batch of some data, computed anew on each pass."""

    def __init__(self, model: nn.Module, data: Iterable[Any], device: torch.device) -> None:
        self._model = model
        self._data = data.unjoined() if isinstance(data, AllShards) else data
        self._device = device
        self._mixed: Any = None

    def __iter__(self) -> Iterator[Any]:
        return (output for output, _ in self.with_rows())

    def with_rows(self) -> Iterator[tuple[Any, int]]:
        for batch in self._batches():
            with torch.no_grad():
                output = self._model(batch)
            yield output, count_rows(batch)

    @torch.no_grad()
    def of_all_rows(self) -> Any:
        """The output for all batches as one, which is exact for any model, and takes the most memory."""
        batches = list(self._batches())

        def join(leaves: Sequence[Any]) -> Any:
            if isinstance(leaves[0], Tensor) and leaves[0].dim():
                return torch.cat(list(leaves))
            if isinstance(leaves[0], list | tuple):
                return [item for leaf in leaves for item in leaf]
            if any(leaf != leaves[0] for leaf in leaves):
                raise ValueError(f"The batches hold a {type(leaves[0]).__name__} that differs between them.")
            return leaves[0]

        return self._model(combine(batches, join, list(map(count_rows, batches))))

    def of_mixed_batch(self, batches: int) -> Any:
        """The output for the first batch and as many rows again from all over the data, or None.

        It shows what in an output, or in the model's own state, depends on the rows.
        """
        # On a stream of its own, so that the check that makes the batch draws as all others do.
        with RandomStream(0, self._device):
            try:
                if self._mixed is None:
                    self._mixed = _mixed(self._batches(), batches)
                return self._model(map_tensors(self._mixed, torch.clone))  # The model may work in place.
            except (RuntimeError, ValueError, IndexError, AssertionError):
                return None  # The model takes batches of one size only.

    def _batches(self) -> Iterator[Any]:
        with reseeded(self._data):
            for batch in self._data:
                yield moved(batch, self._device)


def _mixed(batches: Iterator[Any], count: int) -> Any:
    first = next(batches)
    rows = count_rows(first)
    wanted = Counter(torch.linspace(count - 1, 0, rows).round().long().tolist())
    pieces = [first]
    for index, batch in enumerate(chain([first], batches)):
        if wanted[index]:
            pieces.append(_some_rows(batch if _widths(batch) == _widths(first) else first, wanted[index]))

    def join(leaves: Sequence[Any]) -> Any:
        return torch.cat(list(leaves)) if _has_rows(leaves[0], rows) else leaves[0]

    return combine(pieces, join)


def _some_rows(batch: Any, count: int) -> Any:
    rows = count_rows(batch)
    chosen = torch.arange(count) % rows
    return map_tensors(batch, lambda tensor: tensor[chosen] if _has_rows(tensor, rows) else tensor)


def _has_rows(leaf: Any, rows: int) -> bool:
    return isinstance(leaf, Tensor) and leaf.shape[:1] == (rows,)


def _widths(batch: Any) -> list[torch.Size]:
    return [tensor.shape[1:] for tensor in tensors_in(batch)]
