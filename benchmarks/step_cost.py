"""The cost of a step beside a hand-written Cooper `roll` loop on the same problem.

Both sides train the same network on the same batches with fused AdamW, and move the multipliers first. They
take turns in one process, and are timed in processor time. Checks on the validation data are left out, as
the hand-written loop judges nothing.

Where there is a GPU, a second table has the time of a step in `solve`, with and without CUDA graphs.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cooper
import pandas as pd
import torch
from torch import Tensor, nn

from lagopt import AdaptivePI, DescentAscent, DualAscent, PIControl, Problem, RandomStream, at_most

Batch = tuple[Tensor, Tensor]
RULES = {"DualAscent": DualAscent(), "PIControl": PIControl(), "AdaptivePI": AdaptivePI()}
# Inputs, hidden units, rows in a batch, constraints.
SIZES = {"tiny": (10, 16, 32, 1), "small": (102, 128, 256, 2), "many limits": (102, 128, 256, 10)}
LIMIT = 0.05


class Network(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, 10))

    def forward(self, batch: Batch) -> Batch:
        return self.layers(batch[0]), batch[1]


def loss(output: Batch) -> Tensor:
    return nn.functional.cross_entropy(*output)


def power_of(column: int) -> Callable[[Batch], Tensor]:
    return lambda output: output[0][:, column].square().mean()


class ByHand(cooper.ConstrainedMinimizationProblem):
    def __init__(self, model: Network, count: int) -> None:
        super().__init__()
        self.model, self.powers = model, [power_of(column) for column in range(count)]
        # All limits as one vector, which is Cooper at its fastest.
        multiplier = cooper.multipliers.DenseMultiplier(init=torch.ones(count))
        self.limits = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self, batch: Batch) -> cooper.CMPState:
        output = self.model(batch)
        violation = torch.stack([power(output) for power in self.powers]) - LIMIT
        return cooper.CMPState(loss(output), {self.limits: cooper.ConstraintState(violation)})


def cooper_step(model: Network, batches: list[Batch], count: int, rule: str) -> Callable[[], object]:
    problem, stream = ByHand(model, count), itertools.cycle(batches)
    weights: list[Tensor] = list(problem.dual_parameters())
    plain = rule == "DualAscent"
    dual = torch.optim.SGD(weights, 1e-2, maximize=True) if plain else PIControl().make_optimizer(weights)
    primal = torch.optim.AdamW(model.parameters(), 1e-2, betas=(0.8, 0.99), weight_decay=0.0, fused=True)
    optimizer = cooper.optim.AlternatingDualPrimalOptimizer(problem, primal, dual)
    return lambda: optimizer.roll({"batch": next(stream)})


def lagopt_step(model: Network, batches: list[Batch], count: int, rule: str) -> Callable[[], object]:
    limits = [at_most(power_of(column), LIMIT) for column in range(count)]
    solver = DescentAscent(rule=RULES[rule], steps=10**9, check_every=10**9)  # type: ignore[arg-type]
    run = Problem(loss, limits, model=model, data=batches).start(solver)

    def step() -> None:
        if not run.step():
            raise RuntimeError(run.finish().message)

    return step


def microseconds(step: Callable[[], object], steps: int) -> float:
    started = time.process_time()
    for _ in range(steps):
        step()
    return 1e6 * (time.process_time() - started) / steps


def compare(size: str, rule: str, turns: int) -> dict[str, Any]:
    inputs, hidden, rows, count = SIZES[size]
    sides = []
    for make in (cooper_step, lagopt_step):
        with RandomStream(0, torch.device("cpu")):
            batches = [(torch.randn(rows, inputs), torch.randint(10, (rows,))) for _ in range(20)]
            sides.append(make(Network(inputs, hidden), batches, count, rule))
    _warm_up, *timed = ([microseconds(side, 30) for side in sides] for _ in range(turns + 1))
    theirs, ours = (round(statistics.median(column)) for column in zip(*timed, strict=True))
    ratio = round(statistics.median(pair[1] / pair[0] for pair in timed), 2)
    return {"problem": size, "rule": rule, "cooper_us": theirs, "lagopt_us": ours, "ratio": ratio}


def microseconds_on_gpu(size: str, capture: bool, steps: int) -> float:
    """By the clock, with the checks and the captures."""
    inputs, hidden, rows, count = SIZES[size]
    with RandomStream(0, torch.device("cpu")):
        batches = [(torch.randn(rows, inputs).cuda(), torch.randint(10, (rows,)).cuda()) for _ in range(20)]
        model = Network(inputs, hidden)
    limits = [at_most(power_of(column), LIMIT) for column in range(count)]
    solver = DescentAscent(steps=steps, tolerance=None, repairs=0, capture=capture)
    problem = Problem(loss, limits, model=model, data=batches, validation=batches[:1])
    run = problem.start(solver, device="cuda", progress=False)
    started = time.perf_counter()
    taken = run.solve().steps  # The verdict waits for the device.
    return 1e6 * (time.perf_counter() - started) / taken


def compare_on_gpu(size: str, steps: int = 1_000) -> dict[str, Any]:
    _warm_up, *timed = ([microseconds_on_gpu(size, each, steps) for each in (False, True)] for _ in range(4))
    eager, captured = (round(statistics.median(column)) for column in zip(*timed, strict=True))
    return {"problem": size, "eager_us": eager, "captured_us": captured, "ratio": round(captured / eager, 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description="The cost of a step beside a hand-written Cooper loop.")
    parser.add_argument("--turns", type=int, default=30, help="turns of 30 steps for each side")
    parser.add_argument("--out", type=Path, help="write the table to this CSV")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    table = pd.DataFrame([compare(size, rule, arguments.turns) for size in SIZES for rule in RULES])
    print(table.to_string(index=False))
    if torch.cuda.is_available():
        on_gpu = pd.DataFrame([compare_on_gpu(size) for size in SIZES])
        print(f"\nOn {torch.cuda.get_device_name()}:", on_gpu.to_string(index=False), sep="\n")
    if arguments.out:
        table.to_csv(arguments.out, index=False)
    return 0 if (table["ratio"] <= 1).all() else 1


if __name__ == "__main__":
    sys.exit(main())
