"""A limit for each training row: our defaults beside Cooper's IndexedMultiplier, tuned by hand.

python -m benchmarks.each_row          each method at its recorded setting, and the cost of a step
python -m benchmarks.each_row --grid   Cooper's whole grid, from which those settings come
"""

import argparse
import itertools
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import cooper
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn

from lagopt import DescentAscent, Problem, at_most, for_each_row

from .common import finish, record, use_one_thread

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
    """Cooper trains to `share` of the limit. `lr` falls to 0 over the second half of the steps."""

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


def ours(task, seed, solver=None):
    model = Network(task, seed)
    steps = problem_of(task, model).solve(solver, seed=seed).steps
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


TASKS = {"digits": digits, "regression": regression}
GRIDS = {
    "digits": [(3e-3, 1e-2, 3e-2), (3e-4, 1e-3, 3e-3), (0.96, 0.98), [4_000]],
    "regression": [(1e-3, 3e-3, 1e-2), (3e-7, 1e-6, 3e-6), (0.96, 0.98), [4_000]],
}
BEST = {"digits": Setting(1e-2, 1e-3, 0.96, 4_000), "regression": Setting(3e-3, 1e-6, 0.96, 4_000)}


def timed(method, *arguments):
    start = time.process_time()
    return method(*arguments) | {"seconds": time.process_time() - start}


def grid():
    """On seed 0. Returns each task's best setting."""
    rows, best = [], {}
    for name, make in TASKS.items():
        task, found = make(), {}
        for point in itertools.product(*GRIDS[name]):
            setting = Setting(*point)
            found[setting] = timed(with_cooper, task, 0, setting)
            # As text, since the table is rounded.
            rows.append(
                {"task": name, **setting._asdict(), "dual_lr": f"{setting.dual_lr:g}", **found[setting]}
            )
            record("each_row_grid", rows)
        best[name] = min(found, key=lambda each: badness(found[each]))
        print("best:", name, best[name])
    return best


def compare(settings, seeds):
    """Cooper has no rule for stopping, so it also runs for three times the steps, and we for as few as it."""
    rows = []
    for (name, make), seed in itertools.product(TASKS.items(), range(seeds)):
        task, setting = make(), settings[name]
        methods = {
            "lagopt": (ours, task, seed),
            "lagopt, shorter": (ours, task, seed, DescentAscent(steps=setting.steps)),
            "Cooper": (with_cooper, task, seed, setting),
            "Cooper, longer": (with_cooper, task, seed, setting._replace(steps=3 * setting.steps)),
        }
        for method, call in methods.items():
            rows.append({"task": name, "seed": seed, "method": method, **timed(*call)})
            record("each_row", rows)
    return pd.DataFrame(rows)


def step_cost(sizes=(1_280, 1_000_000), turns=10, steps=50):
    """The median time of a step between checks. The tables take turns."""
    runs = {}
    for size in sizes:
        x = torch.rand(size, 4, generator=torch.Generator().manual_seed(0))
        task = regression()._replace(x=x, y=200 * x.sum(1))
        runs[size] = task, problem_of(task, Network(task, 0)).start(DescentAscent(check_every=10**6)), []
    for _ in range(turns):
        for size, (task, run, seconds) in runs.items():
            batches = [(task.x[index], task.y[index], index) for index in torch.randint(size, (steps, BATCH))]
            start = time.process_time()
            for batch in batches:
                run.step(batch)
            seconds.append((time.process_time() - start) / steps)
    rows = []
    for size, (*_, seconds) in runs.items():
        rows.append({"rows": size, "milliseconds": 1e3 * median(seconds)})
        record("each_row_step", rows)
    return [row["milliseconds"] for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--grid", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    use_one_thread()
    table = compare(grid() if options.grid else BEST, options.seeds)
    medians = table.groupby(["task", "method"])[["objective", "steps", "seconds"]].median()
    print(medians.to_string())
    small, large = step_cost()
    mine, theirs = (medians.loc["digits", method] for method in ("lagopt", "Cooper"))
    finish(
        {
            "every row is met in every run of ours": not table.query("method == 'lagopt'")["broken"].any(),
            "on digits, an objective no worse than Cooper's": mine["objective"] <= theirs["objective"],
            "on digits, a time no worse than Cooper's": mine["seconds"] <= theirs["seconds"],
            "a step costs at most a fifth more at a million rows": large <= 1.2 * small,
        }
    )


if __name__ == "__main__":
    main()
