"""The frozen model's outputs on some data."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import combine, count_rows, moved, reseeded
from .._processes import AllShards


class Outputs:
    """What the model returns for each batch of some data, computed anew on each pass."""

    def __init__(self, model: nn.Module, data: Iterable[Any], device: torch.device) -> None:
        self._model = model
        self._data = data.unjoined() if isinstance(data, AllShards) else data
        self._device = device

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

    def of_doubled_batch(self) -> Any:
        """The output for the first batch's rows twice over, which shows what in it has an entry a row."""
        with closing(self._batches()) as batches:
            batch = next(batches)
        rows = (count_rows(batch),)

        def doubled(pair: Sequence[Any]) -> Any:
            per_row = isinstance(pair[0], Tensor) and pair[0].shape[:1] == rows
            return torch.cat(list(pair)) if per_row else pair[0]

        return self._model(combine([batch, batch], doubled))

    def _batches(self) -> Generator[Any, None, None]:
        with reseeded(self._data):
            for batch in self._data:
                yield moved(batch, self._device)
