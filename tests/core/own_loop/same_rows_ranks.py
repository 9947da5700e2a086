"""One rank of a job of two: `python -m tests.core.own_loop.same_rows_ranks RANK FOLDER`."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from lagopt import Lagrangian, Measurement, at_most, rates

SCORES = torch.randn(400, generator=torch.Generator().manual_seed(0))


def bounds(scores):
    limits = [
        at_most(rates.Classifier(score=lambda out: out).positive_rate(), 0.5, name="rate"),
        at_most(lambda out: Measurement(out.mean(), rows=len(out)), 0.1, name="mean"),
        at_most(torch.std, 1.0, name="plain"),
    ]
    return {
        name: each.bound
        for name, each in Lagrangian(limits).judge(scores.split([40, 60, len(scores) - 100])).items()
    }


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=120), 2, rank)
    torch.save([bounds(SCORES), bounds(SCORES.chunk(2)[rank])], folder / f"{rank}.pt")
    dist.destroy_process_group()
