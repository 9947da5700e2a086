"""A population that can be drawn from without end, so that the truth about a model is known."""

import torch
from torch import nn

from lagopt import DescentAscent, Problem, rates

VIEW = rates.Classifier(score=lambda out: out[0], label=lambda out: out[1], group=lambda out: out[2])
BRIEF = DescentAscent(steps=800, lr=0.02)


def people(rows, seed=0, shares=(0.6, 0.4), ids=None):
    """The later a group, the more often its label is 1. The features include the group."""
    generator = torch.Generator().manual_seed(seed)
    group = torch.multinomial(torch.tensor(shares), rows, replacement=True, generator=generator)
    x = torch.randn(rows, 2, generator=generator)
    x[:, 1] += group / (len(shares) - 1)
    label = (x.sum(1) + torch.randn(rows, generator=generator) > 0.8).float()
    features = torch.cat([x, nn.functional.one_hot(group, len(shares))], 1)
    return features, label, group if ids is None else torch.tensor(ids)[group]


def cut(rows, size):
    return list(zip(*(column.split(size) for column in rows), strict=True))


class Scorer(nn.Linear):
    def __init__(self, groups=2, classes=1):
        torch.manual_seed(0)
        super().__init__(2 + groups, classes)

    def forward(self, batch):
        return super().forward(batch[0]).squeeze(1), *batch[1:]


def loss(output):
    return nn.functional.binary_cross_entropy_with_logits(output[0], output[1])


def problem(*constraints, batch=128, held_out=6_000, shares=(0.6, 0.4), ids=None, **more):
    settings = {
        "model": Scorer(len(shares)),
        "data": cut(people(25_600, 0, shares, ids), batch),
        "validation": cut(people(held_out, 1, shares, ids), 2_500),
    }
    return Problem(loss, constraints, **settings | more)


def truth(model, shares=(0.6, 0.4)):
    """Accuracy, and each group's positive rate and recall."""
    score, label, group = model(people(200_000, 9, shares))
    yes, members = (score > 0).float(), [group == each for each in range(len(shares))]
    return (
        (yes == label).float().mean().item(),
        torch.stack([yes[each].mean() for each in members]),
        torch.stack([yes[each & (label > 0)].mean() for each in members]),
    )
