"""Autocast as a setting: the run is the same as if the caller had put it around `solve`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from .._solver import Ending, Outcome
from .state import DescentAscentState


class UnderAutocast:
    """Enters autocast for each call that runs the model, so that the caller's own code stays outside it."""

    def __init__(
        self, start: Callable[[], DescentAscentState], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._autocast = partial(torch.autocast, device.type, dtype)
        with self._autocast():
            self._state = start()
        self.spec, self.batches_a_step = self._state.spec, self._state.batches_a_step

    @property
    def history(self) -> list[dict[str, float]]:
        return self._state.history

    @property
    def latest(self) -> dict[str, float]:
        return self._state.latest

    @property
    def planned_steps(self) -> int | None:
        return self._state.planned_steps

    def step(self, given: Sequence[object]) -> Ending | None:
        with self._autocast():
            return self._state.step(given)

    @property
    def may_run_ahead(self) -> bool:
        return self._state.may_run_ahead

    def run_ahead(self, most: int, is_late: Callable[[], object]) -> Iterator[Ending | None]:
        with self._autocast():
            yield from self._state.run_ahead(most, is_late)

    def outcome(self) -> Outcome:
        with self._autocast():
            return self._state.outcome()

    def state_dict(self) -> dict[str, Any]:
        return self._state.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self._autocast():
            self._state.load_state_dict(state)
