"""A random stream of a run's own."""

import os
import threading
from types import TracebackType

import torch
from torch import Tensor


class RandomStream:
    """Inside `with stream:` torch draws from this stream; outside, its generators are as they were.

    Dropout and a DataLoader's shuffle take no generator, so standing in for the global one is the only way
    that a seed can reach them. That generator is shared by all threads, so they take turns in their streams.
    """

    _turn = threading.RLock()

    def __init__(self, seed: int, device: torch.device) -> None:
        self._devices = list(dict.fromkeys([torch.device("cpu"), device]))
        self.states = [torch.Generator(each).manual_seed(seed).get_state() for each in self._devices]

    def __enter__(self) -> None:
        self._turn.acquire()
        try:
            self._swap()
        except BaseException:
            self._turn.release()
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self._swap()
        finally:
            self._turn.release()

    @classmethod
    def _renew_lock(cls) -> None:
        if cls._turn.acquire(blocking=False):
            cls._turn.release()
        else:
            cls._turn = threading.RLock()

    def _swap(self) -> None:
        self.states = [_exchange(*pair) for pair in zip(self._devices, self.states, strict=True)]


# A forked child, such as a loader's worker, must not inherit a lock that another thread holds.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=RandomStream._renew_lock)


def default_generators(device: torch.device) -> list[torch.Generator]:
    """Those that data on this device is shuffled with, unless it has its own."""
    if device.type != "cuda":
        return [torch.default_generator]
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return [torch.default_generator, torch.cuda.default_generators[index]]


def _exchange(device: torch.device, state: Tensor) -> Tensor:
    if device.type == "cpu":
        previous = torch.get_rng_state()
        torch.set_rng_state(state)
    else:
        backend = torch.get_device_module(device)
        previous = backend.get_rng_state(device)
        backend.set_rng_state(state, device)
    return previous
