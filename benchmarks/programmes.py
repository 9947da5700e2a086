"""A linear programme and two quadratic ones, beside scipy and cvxpy.

    python -m benchmarks.programmes

Each is to minimise x' H x / 2 + c' x subject to A x = b, G x <= h and bounds. scipy and cvxpy get those
matrices. lagopt gets plain functions, and has to find out for itself that they are linear or quadratic.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import cvxpy
import numpy as np
import pandas as pd
import scipy.optimize
import scipy.sparse
import torch
from threadpoolctl import threadpool_limits

from lagopt import Problem, at_most, equal_to

SECONDS = 30.0  # the most that trust-constr may take


class Programme(NamedTuple):
    hessian: np.ndarray | None
    cost: np.ndarray
    planes: np.ndarray
    levels: np.ndarray
    sides: np.ndarray
    caps: np.ndarray
    lower: float
    problem: Problem

    def objective(self, x):
        return self.cost @ x + (0.0 if self.hessian is None else x @ self.hessian @ x / 2)

    def violation(self, x):
        gaps = [abs(self.planes @ x - self.levels), self.sides @ x - self.caps, self.lower - x]
        return np.concatenate(gaps).max(initial=0.0)


def linear(size=600, seed=0):
    """Standard form, with a third as many dense equalities as variables."""
    rng = np.random.default_rng(seed)
    planes, cost = rng.normal(size=(size // 3, size)), rng.uniform(size=size)
    levels = planes @ rng.uniform(size=size)
    a, b, c = map(torch.from_numpy, (planes, levels, cost))
    problem = Problem(c.dot, [equal_to(a.matmul, b)], variables=torch.zeros_like(c), bounds=(0.0, None))
    return Programme(None, cost, planes, levels, np.zeros((0, size)), np.zeros(0), 0.0, problem)


def quadratic(size=1000, seed=0):
    """A dense Hessian with eigenvalues from 0.01 to 10, dense equalities and inequalities, and x >= 0."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    hessian, cost = (basis * np.logspace(-2, 1, size)) @ basis.T, rng.normal(size=size)
    planes, sides = rng.normal(size=(size // 10, size)), rng.normal(size=(size // 5, size))
    inside = rng.uniform(size=size)
    levels, caps = planes @ inside, sides @ inside + rng.uniform(size=len(sides))
    q, c, a, b, g, h = map(torch.from_numpy, (hessian, cost, planes, levels, sides, caps))
    problem = Problem(
        lambda x: x @ q @ x / 2 + c @ x,
        [equal_to(a.matmul, b), at_most(g.matmul, h)],
        variables=torch.zeros_like(c),
        bounds=(0.0, None),
    )
    return Programme(hessian, cost, planes, levels, sides, caps, 0.0, problem)


def isotonic(size=1000, seed=0):
    """The rising sequence that is closest to noisy points."""
    points = np.linspace(0, 3, size) + np.random.default_rng(seed).normal(size=size)
    y, identity = torch.from_numpy(points), np.eye(size)
    problem = Problem(
        lambda x: x @ (x / 2 - y), [at_most(lambda x: x[:-1] - x[1:], 0.0)], variables=torch.zeros_like(y)
    )
    sides = identity[:-1] - identity[1:]
    return Programme(
        identity, -points, identity[:0], np.zeros(0), sides, np.zeros(size - 1), -np.inf, problem
    )


def compact(matrix):
    return scipy.sparse.csr_array(matrix) if np.count_nonzero(matrix) < 0.1 * matrix.size else matrix


def with_lagopt(programme):
    solution = programme.problem.solve(progress=False)
    return solution.variables.numpy(), solution.status.name, solution.steps


def with_scipy(programme):
    """HiGHS for a linear programme. scipy has no solver for quadratic ones, so those get trust-constr."""
    hessian, cost, planes, levels, sides, caps, lower, _ = programme
    if hessian is None:
        result = scipy.optimize.linprog(cost, sides, caps, planes, levels, bounds=(lower, None))
    else:
        hessian, deadline = compact(hessian), time.process_time() + SECONDS
        ends = np.concatenate([levels, np.full(len(caps), -np.inf)]), np.concatenate([levels, caps])
        result = scipy.optimize.minimize(
            lambda x: x @ (hessian @ x) / 2 + cost @ x,
            np.zeros(len(cost)),
            method="trust-constr",
            jac=lambda x: hessian @ x + cost,
            hess=lambda x: hessian,
            bounds=scipy.optimize.Bounds(lower, np.inf) if lower > -np.inf else None,
            constraints=scipy.optimize.LinearConstraint(compact(np.vstack([planes, sides])), *ends),
            callback=lambda intermediate_result: time.process_time() > deadline,
        )
    return result.x, "success" if result.success else "stopped", result.nit


def with_cvxpy(programme):
    hessian, cost, planes, levels, sides, caps, lower, _ = programme
    x = cvxpy.Variable(len(cost))
    curved = 0.0 if hessian is None else cvxpy.quad_form(x, compact(hessian), assume_PSD=True) / 2
    constraints = [x >= lower] if lower > -np.inf else []
    constraints += [compact(planes) @ x == levels] if len(levels) else []
    constraints += [compact(sides) @ x <= caps] if len(caps) else []
    problem = cvxpy.Problem(cvxpy.Minimize(curved + cost @ x), constraints)
    problem.solve()
    return x.value, f"{problem.status} ({problem.solver_stats.solver_name})", problem.solver_stats.num_iters


PROGRAMMES = {"linear": linear, "quadratic": quadratic, "isotonic": isotonic}
SOLVERS = {"lagopt": with_lagopt, "scipy": with_scipy, "cvxpy": with_cvxpy}


def attempt(name, solver):
    SOLVERS[solver](PROGRAMMES[name](30))  # So that modules loaded on first use are not counted.
    programme = PROGRAMMES[name]()
    started = time.process_time()
    x, status, steps = SOLVERS[solver](programme)
    return {
        "problem": name,
        "solver": solver,
        "seconds": round(time.process_time() - started, 2),
        "status": status,
        "steps": steps,
        "objective": programme.objective(x),
        "violation": programme.violation(x),
    }


def main():
    parser = argparse.ArgumentParser(description="Linear and quadratic programmes, beside scipy and cvxpy.")
    parser.add_argument("--out", type=Path, help="write the table to this CSV")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # scipy gives advice.
    with threadpool_limits(1):
        table = pd.DataFrame([attempt(name, solver) for name in PROGRAMMES for solver in SOLVERS])
    print(table.to_string(index=False, float_format="{:.10g}".format))
    if arguments.out:
        table.to_csv(arguments.out, index=False, float_format="%.10g")

    ours = table[table["solver"] == "lagopt"].set_index("problem")
    best = table[table["violation"] <= 1e-8].groupby("problem")["objective"].min().reindex(ours.index)
    as_good = ours["objective"] <= best + 1e-7 * best.abs()
    return 0 if ((ours["status"] == "CONVERGED") & (ours["violation"] <= 1e-8) & as_good).all() else 1


if __name__ == "__main__":
    sys.exit(main())
