"""One rank of a job of two: `python -m tests.core.own_loop.two_ranks RANK FOLDER`."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from lagopt import Lagrangian, at_least, at_most
from tests.core.own_loop.loops import Scorer, cut, gap, group_rates, of_each_kind, standing, table, train


def sorted_by_group(batch):
    """Its first half has no row of the second group."""
    return [column[batch[2].argsort(stable=True)] for column in batch]


BATCHES = [sorted_by_group(batch) for batch in cut(table(800), 80)]
HELD_OUT = cut(sorted_by_group(table(250, seed=1)), 50)


def ratio(output):
    rates = group_rates(output).value
    return rates.min() / rates.max()


def outcome(batches, held_out, wrap=lambda model: model, seed=0):
    model = Scorer()
    weights = at_most(lambda _: model.network[0].weight.square().sum(), 1.0, name="weights")
    lagrangian = Lagrangian(
        [*of_each_kind(), at_most(gap, 0.01, name="gap"), at_least(ratio, 0.99, name="ratio"), weights]
    )
    torch.manual_seed(seed)
    train(wrapped := wrap(model), lagrangian, batches)
    results = lagrangian.judge(wrapped(batch) for batch in held_out)
    return standing(model, lagrangian) | {name: torch.as_tensor(each.value) for name, each in results.items()}


def refusal(rank, measure):
    model, left = Scorer(), {}
    model.network[1].register_forward_hook(lambda *call: left.update(hidden=call[2]))
    output = model(table(10, seed=rank))
    try:
        Lagrangian([at_most(lambda output: measure(output, left), 0.1)])(
            output[0].sum(), (*output, gap(output))
        )
    except ValueError as error:
        return str(error)
    return ""


def main(rank, folder):
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=120), 2, rank)
    own = [cut(batch, 40)[rank] for batch in BATCHES]
    found = {
        "shared": outcome(own, HELD_OUT[:2] if rank else HELD_OUT[2:], DistributedDataParallel, seed=rank),
        "one has no rows": outcome(own, HELD_OUT if rank else [], DistributedDataParallel, seed=rank),
        "hook": refusal(rank, lambda output, left: left["hidden"].mean()),
        "reduced": refusal(rank, lambda output, left: output[3].abs()),
    }
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
