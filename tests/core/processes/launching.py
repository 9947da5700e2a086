"""Real processes that talk over loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

PACKAGE = "tests.core.processes"


def run_together(*commands):
    """Each command's exit status. Those that hang are ended, and fail the test."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    with ExitStack() as stack:
        started = []
        for command in commands:
            arguments = [sys.executable, "-m", *map(str, command)]
            process = subprocess.Popen(arguments, env=environment, cwd=Path(__file__).parents[3])
            started.append(stack.enter_context(process))
            stack.callback(process.terminate)
        return [process.wait(timeout=300) for process in started]
