"""Real processes, which may talk over loopback, and start without the seconds that importing torch takes.

On Linux each is a fork of a server that has imported other people's libraries, and none of ours. A test of
what an import loads needs `subprocess` instead.
"""

import multiprocessing
import os
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

PACKAGE = "tests.core.processes"
ROOT = Path(__file__).parents[3]
ON_LINUX = sys.platform == "linux"
CONTEXT = multiprocessing.get_context("forkserver" if ON_LINUX else "spawn")
CONTEXT.set_forkserver_preload(["torch._dynamo", "cooper", "pandas", "sklearn.ensemble", "matplotlib.figure"])


def _python(arguments, folder, environment):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[:0] = [str(folder), *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = arguments
    multiprocessing.set_start_method(None, force=True)
    # Forks would otherwise draw the same random numbers, as separate programs do not.
    torch.seed()
    np.random.seed()  # noqa: NPY002
    if ON_LINUX:
        # On a busy machine, gloo's thread would take the core from the one whose lock it spins on.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if arguments[0].endswith(".py"):
        runpy.run_path(str(folder / arguments[0]), run_name="__main__")
    else:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def run_together(*commands, folder=ROOT, environment=None):
    """The exit status of each command: a module or a script, and its arguments. Those that hang are ended."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback} | (environment or {})
    with ExitStack() as stack:
        started = []
        for command in commands:
            process = CONTEXT.Process(target=_python, args=([*map(str, command)], folder, environment))
            process.start()
            started.append(process)
            stack.callback(process.join)
            stack.callback(process.terminate)
        for process in started:
            process.join(timeout=300)
            assert process.exitcode is not None, "It hangs."
        return [process.exitcode for process in started]
