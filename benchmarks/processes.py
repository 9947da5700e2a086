"""One process against two, of one thread each, on a network heavy enough to gain. It needs two idle cores.

python -m benchmarks.processes [--quick]
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time

import torch
from torch import nn

from lagopt import DescentAscent, Problem, Processes, at_most

from .common import finish, record, use_one_thread

INPUTS, WIDTH = 100, 512


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = [layer for size in (INPUTS, WIDTH, WIDTH) for layer in (nn.Linear(size, WIDTH), nn.SiLU())]
        self.network = nn.Sequential(*hidden, nn.Linear(WIDTH, 1))

    def forward(self, batch):
        x, y, group = batch
        return self.network(x)[:, 0], y, group


def error(output):
    score, y, _ = output
    return (score - y).square().mean()


def squared_gap(output):
    score, _, group = output
    return (score[group].mean() - score[~group].mean()).square()


def problem(batch_rows):
    torch.manual_seed(0)
    x = torch.randn(9 * batch_rows, INPUTS)
    columns = (x, x[:, 0] + x[:, 1].sin(), x[:, 0] > 0)
    held_out, *data = zip(*(column.split(batch_rows) for column in columns), strict=True)
    gap = at_most(squared_gap, 0.5, name="gap")
    return Problem(error, [gap], model=Scorer(), data=data, validation=[held_out])


def work(batch_rows, steps):
    """Time a whole solve, with its checks, but not the start of Python."""
    use_one_thread()
    stated, processes = problem(batch_rows), Processes()
    start = time.perf_counter()
    solution = stated.solve(DescentAscent(lr=1e-3), max_steps=steps, progress=False)
    seconds = time.perf_counter() - start
    if processes.writes:
        # The last iterate, since in so short a run the best feasible one can be the untrained start.
        last = solution.history.iloc[-1]
        print(json.dumps({"seconds": seconds, "objective": last["objective"], "gap": last["gap"]}))


def launch(count, batch_rows, steps):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *address]
    worker = ["-m", "benchmarks.processes", "--work", str(batch_rows), str(steps)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    done = subprocess.run([*torchrun, *worker], env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def compare(batch_rows, steps, turns):
    """The two take turns, so that a change in the machine's load falls on both."""
    runs = [[launch(count, batch_rows, steps) for count in (1, 2)] for _ in range(turns)]
    row = {"batch_rows": batch_rows, "steps": steps}
    for name, found in zip(("one", "two"), zip(*runs, strict=True), strict=True):
        row |= {f"{key}_{name}": statistics.median(each[key] for each in found) for key in found[0]}
    return row | {"speed_up": row["seconds_one"] / row["seconds_two"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few steps, printed and not recorded")
    parser.add_argument("--work", nargs=2, type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(*arguments.work)
    elif arguments.quick:
        print(compare(4096, steps=10, turns=1))
    else:
        rows = []
        for batch_rows in (256, 4096):
            rows.append(compare(batch_rows, steps=200, turns=3))
            record("processes", rows)
        agree = all(abs(row["objective_two"] / row["objective_one"] - 1) < 0.01 for row in rows)
        finish({"the same objective within 1%": agree, "faster on large batches": rows[-1]["speed_up"] > 1})


if __name__ == "__main__":
    main()
