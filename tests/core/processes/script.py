"""A script that knows nothing of processes, but for one that dies in the first attempt."""

import os
import signal
import sys
from pathlib import Path

import torch

from .problems import brief, problem, summary


def main(folder, rank):
    steps = []

    def die_once(row):
        steps.append(row["step"])
        if rank == 1 and row["step"] == 20 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os.kill(os.getpid(), signal.SIGKILL)

    stated = problem(seed=rank)
    options = {"checkpoint": folder / "run.pt", "checkpoint_every": 7, "callbacks": [die_once]}
    solution = stated.solve(brief(), max_steps=40, **options)
    torch.save((summary(solution, stated), steps), folder / f"{rank}.result")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
