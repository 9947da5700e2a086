"""Problems with every kind of state that a checkpoint must hold. As a script, it kills itself in mid-run."""

import os
import signal
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lagopt import ConstraintTerm, DescentAscent, Estimate, Problem, RandomStream, at_least, at_most, equal_to


class Network(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Tanh(), nn.Linear(width, 1)
        )
        self.layers[0].bias.requires_grad_(False).fill_(0.1)

    def forward(self, batch):
        return self.layers(batch[0])[:, 0], batch[1]


class Critic(nn.Linear):
    steps = 2

    def loss(self, output):
        return (self(output[0][:, None])[:, 0] - output[1]).square().mean()


class Hidden(ConstraintTerm):
    def __init__(self):
        super().__init__(-0.2, name="hidden")
        self.critic = Critic(1, 1)

    def adversaries(self):
        return [self.critic]

    def __call__(self, output):
        return -self.critic.loss(output)

    def audit(self, validation, training):
        found = float(torch.stack([self(output).detach() for output in validation]).mean())
        return Estimate(found, found - 0.01, found + 0.01 * float(torch.rand(())))


def squared_error(output):
    return (output[0] - output[1]).square().mean()


def learning(weights=0, generator=False, objective=squared_error, limit=0.5, width=4, shift=0.0, **data):
    x = torch.linspace(0, 50, 120).sin().reshape(40, 3)
    own = torch.Generator().manual_seed(1) if generator else None
    loader = DataLoader(TensorDataset(x + shift, x.sum(1)), batch_size=6, shuffle=True, generator=own)
    with RandomStream(weights, torch.device("cpu")):
        constraints = [at_most(lambda out: out[0].square().mean(), limit, name="power"), Hidden()]
        return Problem(objective, constraints, model=Network(width), **({"data": loader} | data))


def deterministic(objective=lambda x: x[0].exp() + x[1:].square().sum()):
    constraints = [at_least(torch.prod, 0.2), equal_to(lambda x: x @ x, 2.0)]
    return Problem(objective, constraints, variables=torch.tensor([0.5, 2.0, 1.0], dtype=torch.float64))


def brief(**settings):
    return DescentAscent(**({"steps": 30, "check_every": 10, "repairs": 0} | settings))


def solve_both(folder, callbacks=((), ())):
    options = {"checkpoint_every": 3, "max_steps": 70}
    return [
        deterministic().solve(checkpoint=f"{folder}/a.pt", callbacks=callbacks[0], **options),
        learning(generator=True).solve(
            brief(repairs=1), checkpoint=f"{folder}/b.pt", callbacks=callbacks[1], **options
        ),
    ]


if __name__ == "__main__":
    folder, name, last_write = sys.argv[1], sys.argv[2], int(sys.argv[3])
    save, writes = torch.save, []

    def save_or_die(content, file):
        writes.append(name in file.name)
        if sum(writes) == last_write:
            file.write(b"PK half a checkpoint")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        save(content, file)

    torch.set_num_threads(1)
    torch.save = save_or_die
    solve_both(folder)
