"""A small classifier, constraints of each kind, and the loop of the manual."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from lagopt import ConstraintTerm, Measurement, at_most


def table(rows, seed=0):
    generator = torch.Generator().manual_seed(seed)
    group = (torch.rand(rows, generator=generator) < 0.4).float()
    x = torch.randn(rows, 4, generator=generator) + group[:, None] * torch.tensor([0.0, 1, 0, 0])
    return x, (x[:, 0] + x[:, 1] + torch.randn(rows, generator=generator) > 0.4).float(), group


def cut(rows, size):
    return list(zip(*(column.split(size) for column in rows), strict=True))


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, batch):
        return self.network(batch[0])[:, 0], *batch[1:]


def task_loss(output):
    return binary_cross_entropy_with_logits(output[0], output[1])


def power(output):
    return Measurement(output[0].square().mean(), rows=len(output[0]))


def group_rates(output):
    """An entry is 0 / 0 if its group is missing."""
    member = torch.stack([1 - output[2], output[2]], 1)
    return Measurement((member * output[0].sigmoid()[:, None]).sum(0) / member.sum(0), rows=member.sum(0))


def gap(output):
    return group_rates(output).value.diff()[0]


def flagged(limit):
    return at_most(
        lambda output: (output[0] > 0).float().mean(),
        limit,
        surrogate=lambda output: output[0].sigmoid().mean(),
        name="flagged",
    )


class Guesser(nn.Linear):
    steps = 2

    def loss(self, output):
        return mse_loss(self(output[0][:, None])[:, 0], output[2])


class Leak(ConstraintTerm):
    """How much of the group's variance an adversary explains from the score."""

    def prepare(self, output):
        self.guesser = Guesser(1, 1, device=output[0].device)

    def adversaries(self):
        return [self.guesser]

    def __call__(self, output):
        return Measurement(0.24 - self.guesser.loss(output), rows=len(output[0]))


def of_each_kind():
    return [
        at_most(power, 0.5, name="power"),
        at_most(group_rates, torch.tensor([0.45, 0.5]), name="rates"),
        Leak(0.01, name="leak"),
    ]


def train(model, lagrangian, batches, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        output = model(batch)
        lagrangian(task_loss(output), output).backward()
        optimizer.step()
        optimizer.zero_grad()
        lagrangian.step()


def standing(model, lagrangian):
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    return {"weights": weights} | {key: each.clone() for key, each in lagrangian.state_dict().items()}
