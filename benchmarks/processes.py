"""One process against two, of one thread each: a plain DDP loop, that loop with a Lagrangian, and solve().

python -m benchmarks.processes [--quick]

It needs two idle cores.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from lagopt import DescentAscent, Lagrangian, Problem, Processes, at_most

from .common import finish, record, use_one_thread

INPUTS, WIDTH = 100, 512
STEPS = {256: 150, 4096: 20}  # by the rows of a global batch
TURNS = 3
ROUNDING = 1e-4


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


def limits():
    return [at_most(squared_gap, 0.5, name="gap")]


def loop(model, data, steps, loss_of, after_step=lambda: None):
    wrapped = DistributedDataParallel(model) if distributed.is_initialized() else model
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for batch in islice(cycle(data), steps):
        loss_of(wrapped(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step()


def with_a_penalty(model, data, held_out, steps):
    """The gap is that of each process's own rows."""
    loop(model, data, steps, lambda output: error(output) + squared_gap(output))


def with_a_lagrangian(model, data, held_out, steps):
    lagrangian = Lagrangian(limits())
    loop(model, data, steps, lambda output: lagrangian(error(output), output), lagrangian.step)


def with_solve(model, data, held_out, steps):
    """It is left at the last iterate, since in so short a run the best can be the untrained start."""
    problem = Problem(error, limits(), model=model, data=Processes.sharded(data), validation=[held_out])
    run = problem.start(DescentAscent(lr=1e-3))
    for _ in range(steps):
        run.step()


WAYS = {"plain": with_a_penalty, "Lagrangian": with_a_lagrangian, "solve": with_solve}


def timed(way, batch_rows, steps):
    """The seconds, with all that the way sets up and checks, and the scores that it ends with."""
    processes = Processes()
    torch.manual_seed(0)
    x = torch.randn(9 * batch_rows, INPUTS)
    columns = (x, x[:, 0] + x[:, 1].sin(), x[:, 0] > 0)
    held_out, *data = zip(*(column.split(batch_rows) for column in columns), strict=True)
    data = [[column.chunk(processes.count)[processes.rank] for column in batch] for batch in data]
    held_out, model = [column[:256] for column in held_out], Scorer()
    processes.first("the start")
    start = time.perf_counter()
    way(model, data, held_out, steps)
    return time.perf_counter() - start, model(held_out)[0].detach()


def work(path, quick):
    use_one_thread()
    if int(os.environ["WORLD_SIZE"]) > 1:
        distributed.init_process_group("gloo")
    for way in WAYS.values():
        timed(way, 256, steps=2)  # The first use of each imports more of torch.
    sizes = {256: 10, 4096: 2} if quick else STEPS
    found = {(rows, name): timed(way, rows, sizes[rows]) for rows in sizes for name, way in WAYS.items()}
    if Processes().writes:
        torch.save(found, path)
    if distributed.is_initialized():
        distributed.destroy_process_group()


def launch(count, quick):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *address]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "found.pt")
        worker = ["-m", "benchmarks.processes", "--work", path, *["--quick"] * quick]
        subprocess.run([*torchrun, *worker], env=environment, check=True)
        return torch.load(path)


def compare(quick):
    """One and two processes take turns, so that a change in the machine's load falls on both."""
    turns = [[launch(count, quick) for count in (1, 2)] for _ in range(1 if quick else TURNS)]
    for key in turns[0][0]:
        one, two = (statistics.median(turn[index][key][0] for turn in turns) for index in range(2))
        alone, together = (each[key][1] for each in turns[0])
        yield {
            "batch_rows": key[0],
            "way": key[1],
            "seconds_one": one,
            "seconds_two": two,
            "speed_up": one / two,
            "difference_ppm": 1e6 * float((together - alone).norm() / alone.norm()),
        }


def targets(rows):
    found = {(row["batch_rows"], row["way"]): row for row in rows}
    reached = {"solve is faster on large batches": found[4096, "solve"]["speed_up"] > 1}
    for size in STEPS:
        ours, plain = found[size, "Lagrangian"], found[size, "plain"]
        reached[f"{size} rows: Lagrangian's speed-up is within 10% of the plain loop's"] = (
            ours["speed_up"] >= 0.9 * plain["speed_up"]
        )
        for way in ("Lagrangian", "solve"):
            reached[f"{size} rows: {way} ends with the scores of one process, within {ROUNDING}"] = (
                found[size, way]["difference_ppm"] < 1e6 * ROUNDING
            )
    return reached


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few steps, printed and not recorded")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(arguments.work, arguments.quick)
    elif arguments.quick:
        print(*compare(quick=True), sep="\n")
    else:
        rows = []
        for row in compare(quick=False):
            rows.append(row)
            record("processes", rows)
        finish(targets(rows))


if __name__ == "__main__":
    main()
