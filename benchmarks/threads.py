"""Seconds on the clock with the default threads and with one, on an idle machine and with a core busy."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

from .common import finish, record

GAUSSIAN = """
from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_adult
FairEncoder("sex", {"rate": 10, "leakage": 0.1}, random_state=0).fit(load_adult()[0].drop(columns="income"))
"""
JOBS = {"demo": ["-m", "lagopt_fair", "demo"], "Gaussian fit": ["-c", GAUSSIAN]}
NOISE = 1.05  # Allowed for chance.


@contextmanager
def one_core(is_busy):
    with subprocess.Popen([sys.executable, "-c", "while True: pass" if is_busy else "pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def seconds(words, **settings):
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *words],
            cwd=folder,
            env=environment | settings,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - start


def main():
    seconds(JOBS["demo"])  # It fills the caches.
    rows = []
    for job, words in JOBS.items():
        for is_busy in (False, True):
            with one_core(is_busy):
                figures = {"one_thread": seconds(words, OMP_NUM_THREADS="1"), "default": seconds(words)}
            rows.append({"job": job, "busy": is_busy, **figures})
    table = record("threads", rows)
    ratio = table.default / table.one_thread
    finish(
        {
            "no slower than one thread on a busy machine": (ratio[table.busy] <= NOISE).all(),
            "faster on an idle one": (ratio[~table.busy] < 1).all(),
        }
    )


if __name__ == "__main__":
    main()
