"""A limit for each training row: our defaults beside Cooper's IndexedMultiplier, tuned by hand.

python -m benchmarks.each_row          each method at its recorded setting, and the cost of a step
python -m benchmarks.each_row --grid   Cooper's whole grid, from which those settings come
"""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import cooper
import torch
from sklearn.datasets import load_digits
from torch import nn

from lagopt import Problem, at_most, for_each_row

BATCH = 128


class Task(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    outputs: int
    unit: float
    loss: Callable
    limit: float


def digits():
    x, y = load_digits(return_X_y=True)
    x, y = torch.tensor(x[:1280] / 16).float(), torch.tensor(y[:1280])
    return Task(x, y, 10, 1.0, lambda out: nn.functional.cross_entropy(out[0], out[1], reduction="none"), 0.3)


def regression():
    """Prices of some hundreds, each to be predicted within 60. The noise alone is up to 30."""
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(2560, 4, generator=generator) * 2 - 1
    noise = 30 * (torch.rand(len(x), generator=generator) * 2 - 1)
    y = 200 * ((2 * x[:, 0]).sin() + x[:, 1] * x[:, 2] + 0.5 * x[:, 3]) + noise
    return Task(x, y, 1, 200.0, lambda out: (out[0][:, 0] - out[1]).abs(), 60.0)


class Network(nn.Module):
    def __init__(self, task, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.unit = task.unit
        self.layers = nn.Sequential(nn.Linear(task.x.shape[1], 64), nn.ReLU(), nn.Linear(64, task.outputs))

    def forward(self, batch):
        x, y, index = batch
        return self.unit * self.layers(x), y, index

    def size(self, _=None):
        """The mean of the squared weights."""
        return torch.cat([each.flatten() for each in self.parameters()]).square().mean()


class Shuffled:
    """A DataLoader's collation would take most of both methods' time."""

    def __init__(self, task):
        self.task = task

    def __iter__(self):
        for index in torch.randperm(len(self.task.x)).split(BATCH):
            yield self.task.x[index], self.task.y[index], index


def problem_of(task, model):
    fit = for_each_row(at_most(task.loss, task.limit, name="fit"), index=lambda out: out[2], rows=len(task.x))
    return Problem(model.size, [fit], model=model, data=Shuffled(task))


class Setting(NamedTuple):
    """Cooper trains to `share` of the limit. The model's rate falls to 0 over the second half of the steps."""

    lr: float
    dual_lr: float
    share: float
    steps: int


class ByRow(cooper.ConstrainedMinimizationProblem):
    def __init__(self, task, model, limit):
        super().__init__()
        self.task, self.model, self.limit = task, model, limit
        multiplier = cooper.multipliers.IndexedMultiplier(num_constraints=len(task.x))
        self.fit = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self, batch):
        output = self.model(batch)
        state = cooper.ConstraintState(self.task.loss(output) - self.limit, constraint_features=output[2])
        return cooper.CMPState(loss=self.model.size(), observed_constraints={self.fit: state})


@torch.no_grad()
def standing(task, model):
    values = task.loss(model((task.x, task.y, None)))
    return {"broken": int((~(values <= task.limit)).sum()), "objective": float(model.size())}


def ours(task, seed):
    model = Network(task, seed)
    steps = problem_of(task, model).solve(seed=seed).steps
    return standing(task, model) | {"steps": steps}


def with_cooper(task, seed, setting):
    """Like our solver, it checks all rows every 100 steps, and keeps its best iterate."""
    model = Network(task, seed)
    problem = ByRow(task, model, setting.share * task.limit)
    primal = torch.optim.Adam(model.parameters(), setting.lr, fused=True)
    decay = torch.optim.lr_scheduler.LambdaLR(primal, lambda step: min(1, 2 - 2 * step / setting.steps))
    dual = torch.optim.SGD(problem.dual_parameters(), setting.dual_lr, maximize=True)
    optimizer = cooper.optim.AlternatingDualPrimalOptimizer(problem, primal, dual)
    batches = itertools.chain.from_iterable(itertools.repeat(Shuffled(task)))
    checks = []
    for step, batch in enumerate(itertools.islice(batches, setting.steps), 1):
        optimizer.roll(compute_cmp_state_kwargs={"batch": batch})
        decay.step()
        if step % 100 == 0:
            checks.append(standing(task, model))
    return min(checks, key=badness) | {"steps": setting.steps}


def badness(found):
    return found["broken"], found["objective"]
