"""A problem with an adversary, an audit, limits that are no means, and a group that few batches hold."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss
from torch.utils.data import DataLoader, TensorDataset

from lagopt import ConstraintTerm, DescentAscent, Estimate, Measurement, Problem, at_most


class Output(NamedTuple):
    score: Tensor
    y: Tensor
    group: Tensor
    size: Tensor
    unit: str


class Scorer(nn.Module):
    """Only rows of group 2 reach `rare`, and no row reaches `idle`."""

    def __init__(self, middle=None):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(3, 8), middle or nn.Tanh(), nn.Linear(8, 1))
        self.rare = nn.Parameter(torch.randn(()))
        self.idle = nn.Parameter(torch.randn(()))

    def forward(self, batch):
        x, y, group = batch
        score = self.network(x)[:, 0]
        if (group == 2).any():
            score = score + self.rare * (group == 2)
        return Output(score, y, group, self.network[0].weight.square().sum(), "metres")


class Guesser(nn.Linear):
    steps = 2

    def loss(self, output):
        logits = self(output.score[:, None])[:, 0]
        return binary_cross_entropy_with_logits(logits, (output.group == 1).to(logits.dtype))


class Hidden(ConstraintTerm):
    def __init__(self):
        super().__init__(-0.6, name="hidden")
        self.guesser = Guesser(1, 1).double()

    def __call__(self, output):
        return Measurement(-self.guesser.loss(output), rows=len(output.y))

    def adversaries(self):
        return [self.guesser]

    @torch.no_grad()
    def audit(self, validation, training):
        found = [self(output) for output in validation]
        rows = sum(each.rows for each in found)
        value = float(sum(each.value * each.rows for each in found)) / rows
        return Estimate(value, value - 0.01, value + 0.01, {"rows": rows})


def error(output):
    return mse_loss(output.score, output.y) + 1e-3 * output.size


def gap(output):
    return (output.score[output.group == 1].mean() - output.score[output.group == 0].mean()).square()


def highest(output):
    return output.score.max()


def rare_mean(output):
    rare = output.group == 2
    return Measurement(output.score[rare].sum() / rare.sum().clamp(min=1), rows=int(rare.sum()))


def rows(count, seed=0):
    """Sorted by group, so that a part of a batch, or a whole batch, lacks one."""
    generator = torch.Generator().manual_seed(seed)
    group = (torch.arange(count) >= 0.45 * count).long() + (torch.arange(count) >= count - 3)
    x = torch.randn(count, 3, generator=generator, dtype=torch.float64) + 0.5 * group[:, None]
    return TensorDataset(x, x.sum(1), group)


def batches(dataset, size):
    return list(DataLoader(dataset, size))


def problem(seed=0, *, data=None, validation=None, middle=None, model=Scorer, hidden=Hidden):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        limits = [
            at_most(gap, 0.5, name="gap"),
            at_most(highest, 3.0, name="highest"),
            at_most(rare_mean, 1.0, name="rare"),
            hidden(),
        ]
        return Problem(
            error,
            limits,
            model=model(middle).double(),
            data=data or DataLoader(rows(64), 21, shuffle=True),  # the last batch has one row
            validation=validation or batches(rows(41, seed=1), 16),
        )


def brief(**settings):
    return DescentAscent(**{"steps": 30, "check_every": 10, "repairs": 0, "lr": 0.05} | settings)


def summary(solution, problem=None):
    """All that must be equal, as tensors and plain values."""
    owners = [] if problem is None else [problem.model, *problem.constraints.values()]
    results = solution.constraints.values()
    return {
        "ending": (solution.status.name, solution.detail, solution.steps, [each.met for each in results]),
        "numbers": {
            "variables": solution.variables,
            "history": torch.tensor(solution.history.to_numpy()),
            "results": torch.tensor([(each.value, each.multiplier) for each in results], dtype=torch.float64),
            "state": [dict(each.state_dict()) for each in owners if isinstance(each, nn.Module)],
        },
    }
