"""Time and memory on a large constrained problem, beside scipy's trust-constr.

    python -m benchmarks.large_problem

The problem moves n / 2 points in the plane as little as possible from random targets, and keeps neighbours
together. Each point stays in the unit disc, no coordinate goes below -0.8, and their mean is 0.1:

    minimise    sum (x - target)^2 + 0.1 sum x^4 + 0.5 sum (x[i + 2] - x[i])^2
    subject to  x[2k]^2 + x[2k + 1]^2 <= 1,   mean(x) = 0.1,   x >= -0.8

trust-constr gets a sparse Jacobian and exact sparse Hessians: its quasi-Newton Hessians are dense, and would
take 800 MB each at 10,000 variables. lagopt gets the terms alone. Each run has a process of its own.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.sparse
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lagopt import Problem, QuasiNewton, at_most, equal_to

Array = NDArray[np.float64]
FLOOR, MEAN = -0.8, 0.1
# Ten times the size may cost this many times as much, and still count as about linear.
GROWTH = 20.0


def cost(x: Any, target: Any) -> Any:
    return ((x - target) ** 2).sum() + 0.1 * (x**4).sum() + 0.5 * ((x[2:] - x[:-2]) ** 2).sum()


def radii(x: Any) -> Any:
    return x[::2] ** 2 + x[1::2] ** 2


def with_lagopt(target: Array, seconds: float) -> tuple[Array, str, int]:
    goal = torch.from_numpy(target)
    solution = Problem(
        lambda x: cost(x, goal),
        [at_most(radii, 1.0), equal_to(torch.mean, MEAN)],
        variables=torch.zeros_like(goal),
        bounds=(FLOOR, None),
    ).solve(QuasiNewton(), max_seconds=seconds, progress=False)
    return solution.variables.numpy(), solution.status.name, solution.steps


def with_trust_constr(target: Array, seconds: float) -> tuple[Array, str, int]:
    size, deadline = len(target), time.perf_counter() + seconds
    links = scipy.sparse.diags([-1.0, 1.0], [0, 2], shape=(size - 2, size))
    coupling = (links.T @ links).tocsr()
    discs = scipy.optimize.NonlinearConstraint(
        radii,
        -np.inf,
        1.0,
        jac=lambda x: scipy.sparse.csr_matrix((2 * x, np.arange(size), np.arange(0, size + 1, 2))),
        hess=lambda x, prices: scipy.sparse.diags(2 * np.repeat(prices, 2)),
    )
    mean = scipy.optimize.LinearConstraint(scipy.sparse.csr_matrix(np.full((1, size), 1 / size)), MEAN, MEAN)
    result = scipy.optimize.minimize(
        lambda x: cost(x, target),
        np.zeros(size),
        method="trust-constr",
        jac=lambda x: 2 * (x - target) + 0.4 * x**3 + coupling @ x,
        hess=lambda x: scipy.sparse.diags(2 + 1.2 * x**2) + coupling,
        bounds=scipy.optimize.Bounds(FLOOR, np.inf),
        constraints=[discs, mean],
        callback=lambda intermediate_result: time.perf_counter() > deadline,
    )
    return result.x, "success" if result.success else "stopped", result.nit


SOLVERS: dict[str, Callable[[Array, float], tuple[Array, str, int]]] = {
    "lagopt": with_lagopt,
    "trust-constr": with_trust_constr,
}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def attempt(solver: str, size: int, seconds: float) -> dict[str, Any]:
    torch.set_num_threads(1)
    target = np.random.default_rng(0).normal(size=size)
    with threadpool_limits(1):
        SOLVERS[solver](target[:500], 1.0)  # So that modules loaded on first use are not counted.
        before, started = peak_megabytes(), time.perf_counter()
        x, status, steps = SOLVERS[solver](target, seconds)
        elapsed = time.perf_counter() - started
    return {
        "solver": solver,
        "variables": size,
        "status": status,
        "steps": steps,
        "objective": cost(x, target),
        "violation": max(0.0, radii(x).max() - 1, abs(x.mean() - MEAN), FLOOR - x.min()),
        "seconds": round(elapsed, 2),
        "added_megabytes": round(peak_megabytes() - before),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description="A large constrained problem, beside trust-constr.")
    parser.add_argument("--size", type=int, default=10_000, help="even; lagopt also runs at ten times this")
    parser.add_argument("--seconds", type=float, default=300.0, help="the most that one run may take")
    parser.add_argument("--out", type=Path, help="write the table to this CSV")
    arguments = parser.parse_args()

    runs = [("trust-constr", arguments.size), ("lagopt", arguments.size), ("lagopt", 10 * arguments.size)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = [pool.apply(attempt, (solver, size, arguments.seconds)) for solver, size in runs]
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.10g}".format))
    if arguments.out:
        table.to_csv(arguments.out, index=False, float_format="%.10g")

    theirs, small, large = rows
    growth = large["seconds"] / small["seconds"]
    print(f"\nTen times the variables took {growth:.1f} times as long.")
    solved = all(row["status"] == "CONVERGED" and row["violation"] <= 1e-8 for row in (small, large))
    as_good = theirs["violation"] > 1e-8 or small["objective"] <= theirs["objective"] * (1 + 1e-7)
    return 0 if solved and as_good and growth <= GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
