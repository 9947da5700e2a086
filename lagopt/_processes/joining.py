"""Finding the other processes, and this one's GPU."""

import atexit
import multiprocessing
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

_TORCHRUN = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
_SECONDS_TO_JOIN = 1_200
# A dead process shows by its closed connection, so the timeout need not cut short a slow audit.
_PATIENCE = timedelta(days=7)

ALONE = ContextVar("alone", default=False)
IN_A_RUN = ContextVar("in_a_run", default=False)
_groups: dict[object, Any] = {}
# A forked child, such as a loader's worker, inherits the connections but is no member.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _groups and ALONE.set(True))


@contextmanager
def switched_on(flag: ContextVar[bool], on: bool = True) -> Iterator[None]:
    token = flag.set(on or flag.get())
    try:
        yield
    finally:
        flag.reset(token)


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def joined() -> bool:
    """Whether there are others, in the script's process group or torchrun's. The first call waits for all."""
    if ALONE.get() or not distributed.is_available():
        return False
    if not distributed.is_initialized() and _started_by_torchrun():
        _join()
    if world_size() > 1 and distributed.group.WORLD not in _groups:
        if torch.cuda.is_available():
            # So that a plain "cuda" in the script or a plugin is this process's own too.
            torch.cuda.set_device(device_for(torch.device("cuda", torch.cuda.current_device()), stated=False))
        host_group()
    return world_size() > 1


def host_group() -> Any:
    """All processes, on a channel of our own that needs no device and ignores the script's timeout."""
    if (world := distributed.group.WORLD) not in _groups:
        _groups[world] = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        atexit.register(_groups.clear)  # A group that outlives the interpreter can abort it on the way out.
    return _groups[world]


def device_for(device: torch.device, *, stated: bool) -> torch.device:
    """Under torchrun a GPU means this process's own, unless the script chose one. `.cuda()` picks 0."""
    is_chosen = device.index is not None and (stated or device.index > 0)
    if device.type != "cuda" or "LOCAL_RANK" not in os.environ or is_chosen:
        return device
    # A launcher may show each process one GPU only.
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(1, torch.cuda.device_count()))


def _started_by_torchrun() -> bool:
    is_child = multiprocessing.parent_process() is not None
    return not is_child and os.environ.keys() >= _TORCHRUN and int(os.environ["WORLD_SIZE"]) > 1


def _join() -> None:
    api: Any = distributed  # It does not declare these names to type checkers.
    store, rank, count = next(api.rendezvous("env://"))
    # torchrun keeps its store over restarts, with the addresses of the dead processes in it.
    attempt = api.PrefixStore(f"lagopt/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    _roll_call(attempt, rank, count)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and api.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, store=attempt, rank=rank, world_size=count, timeout=_PATIENCE)
    atexit.register(_leave)


def _roll_call(store: Any, rank: int, count: int) -> None:
    """A process that ends before it joins leaves no connection whose closing the others could see."""
    store.set(f"here/{rank}", "")
    started, has_warned = time.monotonic(), False
    while absent := [other for other in range(count) if not store.check([f"here/{other}"])]:
        waited = time.monotonic() - started
        message = (
            f"The processes of rank {absent} have not joined after {waited:.0f} s. All must solve together; "
            "to solve on one, do so inside `with Processes.alone():`."
        )
        if waited > _SECONDS_TO_JOIN:
            raise RuntimeError(message)
        if waited > _SECONDS_TO_JOIN / 20 and not has_warned:
            has_warned = True
            warnings.warn(message, stacklevel=2)
        time.sleep(0.05)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
