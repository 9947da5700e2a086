"""The modules' state in a checkpoint, which has digests in place of the frozen weights."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from .._checkpoint import CheckpointMismatch, digest
from .._frozen import FrozenWeights
from .players import Players

_MOST_NAMED = 3


class SavedWeights:
    """A frozen weight is saved only if the run has changed it, or if it came from a file that held it."""

    def __init__(self, players: Players) -> None:
        self._players, self._modules = players, players.modules
        # Made at the first save or load, so that a run with no checkpoint hashes nothing.
        self._left_out: FrozenWeights | None = None

    def state_dict(self) -> dict[str, Any]:
        """The modules add names and extra state. A tensor in both parts is stored once."""
        self._left_out = self._left_out or FrozenWeights(self._players.frozen)
        unchanged, live = self._left_out.unchanged(), self._modules.state_dict(keep_vars=True)
        frozen = {name: unchanged[id(each)][1] for name, each in live.items() if id(each) in unchanged}
        return {
            "modules": {name: _detached(each) for name, each in live.items() if name not in frozen},
            "frozen": frozen,
            "tensors": [each.detach() for each in self._players.tensors()],
        }

    def have_moved(self, state: dict[str, Any]) -> bool:
        """Whether it holds a frozen weight, such as a moving average. Format 1 holds all of them."""
        live, frozen = self._modules.state_dict(keep_vars=True), set(map(id, self._players.frozen))
        return "frozen" in state and any(id(live[name]) in frozen for name in state["modules"])

    @contextmanager
    def loading(self, state: dict[str, Any]) -> Iterator[None]:
        """Load the state, and put the user's weights back if the block refuses the checkpoint."""
        live = self._modules.state_dict(keep_vars=True)
        frozen = set(map(id, self._players.frozen))
        saved, digests = state["modules"], state.get("frozen", {})  # Format 1 holds all weights.
        self._require_same_model(state, live, digests)
        written = {
            name: each
            for name, each in saved.items()
            if id(live[name]) not in frozen or digest(live[name]) != digest(each)
        }
        before = copy.deepcopy({name: _detached(live[name]) for name in written}), self._players.snapshot()
        try:
            self._load(written, state["tensors"])
            yield
        except Exception:
            self._load(*before)
            raise
        held = {id(live[name]) for name in saved}
        self._left_out = FrozenWeights(each for each in self._players.frozen if id(each) not in held)

    def _load(self, entries: dict[str, Any], tensors: list[Tensor]) -> None:
        self._modules.load_state_dict(self._modules.state_dict(keep_vars=True) | entries)
        self._players.restore(tensors)

    def _require_same_model(
        self, state: dict[str, Any], live: dict[str, Any], digests: dict[str, str]
    ) -> None:
        ours = {name: each for name, each in live.items() if name not in digests}
        if _outline(state["modules"], state["tensors"]) != _outline(ours, self._players.tensors()):
            raise CheckpointMismatch("the model's parameters")
        frozen = set(map(id, self._players.frozen))
        if any(id(live.get(name)) not in frozen for name in digests):
            raise CheckpointMismatch("which of the model's parameters are frozen")
        if differing := [name for name, saved in digests.items() if digest(live[name]) != saved]:
            # The first part of a name is the module's place in our list.
            names = ", ".join(f"'{name.partition('.')[2]}'" for name in differing[:_MOST_NAMED])
            more = f" and {len(differing) - _MOST_NAMED:,} more" if differing[_MOST_NAMED:] else ""
            raise CheckpointMismatch(
                f"the frozen weights {names}{more}. A checkpoint does not hold those, so load the same "
                "ones into the model, or make them from the same seed"
            )


def _detached(entry: object) -> object:
    return entry.detach() if isinstance(entry, Tensor) else entry


def _outline(entries: dict[str, Any], tensors: list[Tensor]) -> list[object]:
    found = [each for each in (*entries.values(), *tensors) if isinstance(each, Tensor)]
    return [*entries, *((each.shape, each.dtype) for each in found)]
