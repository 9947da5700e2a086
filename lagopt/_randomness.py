"""A random stream of a run's own."""

import os
import threading
from dataclasses import dataclass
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
        self._generators = global_generators(device)
        self.states = [
            torch.Generator(each.device).manual_seed(seed).get_state() for each in self._generators
        ]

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
        outside = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, self.states, strict=True):
            generator.set_state(state)
        self.states = outside


# A forked child, such as a loader's worker, must not inherit a lock that another thread holds.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=RandomStream._renew_lock)


@dataclass(frozen=True)
class GlobalGenerator:
    """The generator that torch draws from on a device, unless it is given another."""

    device: torch.device

    def get_state(self) -> Tensor:
        if self.device.type == "cpu":
            return torch.get_rng_state()
        state: Tensor = torch.get_device_module(self.device).get_rng_state(self.device)
        return state

    def set_state(self, state: Tensor) -> None:
        if self.device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(self.device).set_rng_state(state, self.device)


def global_generators(device: torch.device) -> list[GlobalGenerator]:
    """Those that work on this device draws from: the CPU's, and its own."""
    return [GlobalGenerator(each) for each in dict.fromkeys([torch.device("cpu"), device])]
