"""A problem, and one rank of a job of two: `python -m tests.core.each_row_ranks RANK FOLDER`."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from lagopt import DescentAscent, Lagrangian, Problem, at_least, for_each_row

ROWS = 40
# Under `X @ w >= 1`, the first two rows imply all others.
X = torch.cat([torch.eye(2), 0.7 + torch.rand(ROWS - 2, 2, generator=torch.Generator().manual_seed(0))])


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1, bias=False)
        nn.init.constant_(self.layer.weight, 0.1)

    def forward(self, batch):
        return self.layer(batch[0])[:, 0], batch[1]

    def norm(self, _=None):
        return self.layer.weight.square().sum()


def margin(output):
    return output[0]


def index(output):
    return output[1]


def norm(output):
    return margin(output).square().mean()


def margins(limit=1.0):
    return for_each_row(at_least(margin, limit, name="margin"), index=index, rows=ROWS)


def table():
    return X.clone(), torch.arange(ROWS)


def cut(batch, size=10):
    return list(zip(*(column.split(size) for column in batch), strict=True))


def train(model, lagrangian, batches, decay=False):
    optimizer = torch.optim.SGD(model.parameters(), 0.02)
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 0.02 * (min(1, 2 - 2 * step / len(batches)) if decay else 1)
        lagrangian(sum(each.square().sum() for each in model.parameters()), model(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
        lagrangian.step()


def outcome(batches, wrap=lambda model: model):
    train(model := wrap(Line()), lagrangian := Lagrangian([margins()]), batches * 3)
    in_a_loop = lagrangian.judge([], training=(model(batch) for batch in batches))["margin"]
    line = Line()
    problem = Problem(line.norm, [margins()], model=line, data=cut(table()))
    solved = problem.solve(DescentAscent(), max_steps=12).constraints["margin"]
    return [in_a_loop.value, in_a_loop.multiplier, solved.value, solved.multiplier]


def main(rank, folder):
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(seconds=120), 2, rank)
    own = [cut(batch, 8)[rank] for batch in cut(table())]
    torch.save(outcome(own, DistributedDataParallel), folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
