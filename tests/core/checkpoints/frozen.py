"""A model with a frozen layer, as the stored checkpoints of both formats have it."""

import torch
from torch import nn

from lagopt import DescentAscent, Problem, at_most

ROWS = torch.linspace(0, 50, 120).sin().reshape(40, 3)
SOLVER = DescentAscent(steps=40, check_every=10, repairs=0)


def partly_frozen(frozen=0.0, trained=0.0, width=4, target=1.0):
    """Each layer's first weights follow from a number, and not from a generator that torch may change."""
    model = nn.Sequential(nn.Linear(3, width).requires_grad_(False), nn.Tanh(), nn.Linear(width, 1))
    for layer, phase in ((model[0], frozen), (model[2], trained)):
        for each in layer.parameters():
            each.data.copy_(
                (torch.arange(each.numel()) + phase).sub(3).div(8).remainder(1).view_as(each) - 0.5
            )
    limit = at_most(torch.mean, 0.5, name="mean")
    return Problem(lambda out: (out - target).square().mean(), [limit], model=model, data=ROWS.split(8))
