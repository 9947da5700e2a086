"""Threads for work on small models.

torch, BLAS and OpenMP split each operation among threads that spin while they wait for one another. A small
operation gains nothing by that, and is several times slower once another program takes a core. So a plugin
runs its own models under `one_thread`, and gives the other cores whole jobs with `in_parallel`.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

__all__ = ["in_parallel", "one_thread"]

Result = TypeVar("Result")


class _Shared:
    """Some settings are the whole process's, so the last thread to leave restores what the first found."""

    lock = threading.Lock()
    users = 0
    threads = 1
    first_limits: Any = None


class _Local(threading.local):
    is_limited = False
    is_worker = False


_local = _Local()


@contextmanager
def one_thread() -> Iterator[None]:
    """Inside, each operation of torch, BLAS and OpenMP runs on one thread. The settings are then put back."""
    with nullcontext() if _local.is_limited else _limited(_pools(len(sys.modules))):
        yield


@contextmanager
def _limited(pools: Any) -> Iterator[None]:
    with _Shared.lock:
        threads = torch.get_num_threads()  # In a new thread, this also applies torch's setting to it.
        limits = pools.limit(limits=1)
        if not _Shared.users:
            _Shared.threads, _Shared.first_limits = threads, limits
        _Shared.users += 1
        torch.set_num_threads(1)
    _local.is_limited = True
    try:
        yield
    finally:
        _local.is_limited = False
        with _Shared.lock:
            _Shared.users -= 1
            (limits if _Shared.users else _Shared.first_limits).restore_original_limits()
            torch.set_num_threads(_Shared.threads)


def in_parallel(*jobs: Callable[[], Result]) -> list[Result]:
    """The results of these functions, each under `one_thread`, on as many threads as torch is allowed.

    The first runs in the caller's thread. The others must draw no random numbers from torch's global
    generator, and get torch's default modes, such as that of autograd.
    """
    with one_thread():
        workers = 0 if _local.is_worker else min(_Shared.threads, len(jobs)) - 1
        if workers < 1:
            return [job() for job in jobs]
        # Not in a worker: listing the libraries while another thread loads one can deadlock.
        pools = _pools(len(sys.modules))
        # scikit-learn changes the warnings' filters for a moment, which two threads can leave changed.
        with warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
            futures = [pool.submit(_as_worker, job, pools) for job in jobs[1:]]
            try:
                results = {0: jobs[0]()}
                # The caller takes jobs from the end, until it meets the workers.
                for index in range(len(jobs) - 1, 0, -1):
                    if futures[index - 1].cancel():
                        results[index] = jobs[index]()
                return [results[at] if at in results else futures[at - 1].result() for at in range(len(jobs))]
            finally:
                pool.shutdown(cancel_futures=True)


def _as_worker(job: Callable[[], Result], pools: Any) -> Result:
    _local.is_worker = True
    with _limited(pools):
        return job()


@lru_cache(maxsize=1)
def _pools(modules: int) -> Any:
    """Finding the libraries is slow, so it is done again only after an import."""
    return ThreadpoolController()
