"""Steps that do not wait for the device: they assume that all is finite, and are done again if it was not."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._batches import map_tensors, tensors_in
from .._loaders import set_states
from .._randomness import global_generators
from .passes import Passes

_MOST_STEPS = 100
_MOST_BYTES = 2**28  # A step that needs more is not bound by launches, and loses little by waiting.


class _Drawn(NamedTuple):
    """Copies of one step's batches, and the generators' states before and after they were drawn."""

    batches: list[object]
    before: list[Tensor]
    after: list[Tensor]


def room_for_batches(weights: Iterable[Tensor], batches: Sequence[object]) -> int:
    """The bytes left by a copy of the weights and Adam's moments. 0 if two such steps would fill them."""
    room = _MOST_BYTES - 3 * _bytes_of(weights)
    return room if 2 * _bytes_of(tensors_in(batches)) < room else 0


class Stretch:
    """Some steps in a row, and the batches that are needed to take them again.

    Attributes:
        found_inf: On the device: 0, and 1 from the first step that was not finite. From then on the
            optimisers skip their steps, since weights that are NaN could fail an assertion on the device.
    """

    def __init__(self, passes: Passes, device: torch.device, count: int, room: int) -> None:
        """A step takes `count` batches. Their copies may fill `room` bytes."""
        self._passes, self._count, self._room = passes, count, room
        self._generators = global_generators(device)
        self._drawn: list[_Drawn] = []
        self.found_inf = torch.zeros((), dtype=torch.float32, device=device)

    def __len__(self) -> int:
        return len(self._drawn)

    def take(
        self,
        update: Callable[[list[object]], None],
        optimizers: Sequence[Optimizer],
        stop: Callable[[], bool],
    ) -> bool:
        """Call `update` on one step's batches after another. Returns whether all steps were finite."""
        for optimizer in optimizers:
            vars(optimizer)["found_inf"] = self.found_inf  # as a GradScaler tells a fused optimiser
        try:
            while True:
                batches = self._draw()
                try:
                    update(batches)
                except Exception:
                    if not self.found_inf:
                        raise
                    return False  # The error may come from a batch that should have been skipped.
                if len(self) == _MOST_STEPS or self._room <= 0 or stop():
                    return not self.found_inf
        finally:
            for optimizer in optimizers:
                del vars(optimizer)["found_inf"]

    def again(self) -> Iterator[list[object]]:
        """Each step's batches. A generator that the loader drew from is set to where the loader left it."""
        set_states(self._generators, self._drawn[0].before)
        for drawn in self._drawn:
            for generator, before, after in zip(self._generators, drawn.before, drawn.after, strict=True):
                if not torch.equal(before, after):
                    generator.set_state(after)
            yield drawn.batches

    def _draw(self) -> list[object]:
        before = self._states()
        batches = [self._passes.next_without_waiting() for _ in range(self._count)]
        # The loader may reuse a batch's memory, and the model may write to it.
        self._drawn.append(_Drawn(map_tensors(batches, torch.clone), before, self._states()))
        self._room -= _bytes_of(tensors_in(batches))
        return batches

    def _states(self) -> list[Tensor]:
        return [generator.get_state() for generator in self._generators]


def _bytes_of(tensors: Iterable[Tensor]) -> int:
    return sum(each.numel() * each.element_size() for each in tensors)
