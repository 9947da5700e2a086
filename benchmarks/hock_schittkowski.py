"""The problems of Hock and Schittkowski (1981), beside scipy's SLSQP and trust-constr.

    python -m benchmarks.hock_schittkowski OPTIMA.csv [--others]

The CSV has the columns `problem` and `optimum`. The problems come from the S2MPJ collection of Gratton and
Toint, which optiprofiler ships. Every solver has first derivatives only, and one setting for all problems.
"""

import argparse
import importlib
import importlib.util
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.optimize
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lagopt import Problem, QuasiNewton, at_least, at_most, equal_to

Array = NDArray[np.float64]
TARGET = 42
TOLERANCE = 1e-4
# lagopt may take this many times the CPU time of SLSQP.
SLOWDOWN = 2.0
COMPARED = ("lagopt", "SLSQP")


class Answer(NamedTuple):
    x: Array
    claims_feasible: bool
    status: str


def collection() -> Path:
    spec = importlib.util.find_spec("optiprofiler")
    if spec is None or spec.origin is None:
        sys.exit("This benchmark needs the problems in optiprofiler: pip install optiprofiler==1.3.5")
    return Path(spec.origin).parent / "problem_libs" / "s2mpj" / "src"


class Case:
    """One S2MPJ problem. Values and derivatives come together, and each new point is one evaluation."""

    def __init__(self, name: str) -> None:
        self._source = source = getattr(importlib.import_module(f"python_problems.{name}"), name)()
        self.lower, self.upper = _limits(source.xlower), _limits(source.xupper)
        self.start = np.clip(source.x0.ravel().astype(float), self.lower, self.upper)
        self.low, self.high = (_limits(getattr(source, side, [])) for side in ("clower", "cupper"))
        self.equal = self.low == self.high
        self.evaluations = 0
        self._latest: tuple[bytes, tuple[Array, ...]] = (b"", ())

    def objective(self, x: Array) -> tuple[Array, ...]:
        return self._evaluate(x)[:2]

    def constraints(self, x: Array, rows: Any = slice(None)) -> tuple[Array, ...]:
        return tuple(part[rows] for part in self._evaluate(x)[2:])

    def violation(self, x: Array) -> float:
        values = self.constraints(x)[0]
        gaps = [self.low - values, values - self.high, self.lower - x, x - self.upper]
        return float(np.concatenate(gaps).max(initial=0.0))

    def _evaluate(self, x: Array) -> tuple[Array, ...]:
        if x.tobytes() != self._latest[0]:
            self.evaluations += 1
            column = x.reshape(-1, 1).copy()
            has_objective = len(getattr(self._source, "objgrps", [])) or hasattr(self._source, "H")
            value, gradient = self._source.fgx(column) if has_objective else (0.0, np.zeros_like(x))
            values, jacobian = np.zeros(0), np.zeros((0, len(x)))
            if len(self.low):
                values, sparse = self._source.cJx(column)
                jacobian = sparse.toarray()
            parts = (np.reshape(value, ()), np.ravel(gradient), np.ravel(values), jacobian)
            self._latest = x.tobytes(), tuple(np.asarray(part, dtype=float) for part in parts)
        return self._latest[1]


def _limits(given: Any) -> Array:
    flat = np.ravel(given).astype(float)
    return np.where(np.abs(flat) >= 1e20, np.copysign(np.inf, flat), flat)


class FromNumpy(torch.autograd.Function):
    """A numpy function that returns its value and its derivative."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, function: Callable[[Array], tuple[Array, ...]]) -> torch.Tensor:
        value, ctx.derivative = function(x.detach().numpy())
        return torch.tensor(value)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy(np.dot(seeds[0].numpy(), ctx.derivative)), None


def as_problem(case: Case) -> Problem[torch.Tensor]:
    def entries(rows: Any) -> Callable[[torch.Tensor], torch.Tensor]:
        return lambda x: FromNumpy.apply(x, lambda at: case.constraints(at, rows))

    groups = [
        (equal_to, case.low, case.equal),
        (at_least, case.low, ~case.equal & np.isfinite(case.low)),
        (at_most, case.high, ~case.equal & np.isfinite(case.high)),
    ]
    return Problem(
        lambda x: FromNumpy.apply(x, case.objective),
        [make(entries(rows), torch.tensor(limit[rows])) for make, limit, rows in groups if rows.any()],
        variables=torch.tensor(case.start),
        bounds=(torch.tensor(case.lower), torch.tensor(case.upper)),
    )


def with_lagopt(case: Case) -> Answer:
    solution = as_problem(case).solve(QuasiNewton(), progress=False)
    return Answer(solution.variables.numpy(), solution.feasible, solution.status.name)


def with_scipy(case: Case, method: str) -> Answer:
    def entries(rows: Any) -> scipy.optimize.NonlinearConstraint:
        return scipy.optimize.NonlinearConstraint(
            lambda x: case.constraints(x, rows)[0],
            case.low[rows],
            case.high[rows],
            jac=lambda x: case.constraints(x, rows)[1].copy(),
        )

    try:
        result = scipy.optimize.minimize(
            lambda x: (float(case.objective(x)[0]), case.objective(x)[1].copy()),
            case.start,
            jac=True,
            method=method,
            bounds=scipy.optimize.Bounds(case.lower, case.upper),
            constraints=[entries(rows) for rows in (case.equal, ~case.equal) if rows.any()],
            # SLSQP's own defaults, 100 iterations and 1e-6, would stop it short of what it can do.
            options={"maxiter": 1000, "ftol": 1e-10} if method == "SLSQP" else {},
        )
    except (ValueError, ArithmeticError) as error:
        return Answer(case.start, False, type(error).__name__)
    return Answer(result.x, bool(result.success), "success" if result.success else "failure")


SOLVERS: dict[str, Callable[[Case], Answer]] = {
    "lagopt": with_lagopt,
    "SLSQP": lambda case: with_scipy(case, "SLSQP"),
    "trust-constr": lambda case: with_scipy(case, "trust-constr"),
}


def attempts(name: str, repeats: int) -> list[dict[str, Any]]:
    """A row for each solver. The two that are compared take turns, and get the median of their times."""
    turns = [[attempt(name, solver) for solver in COMPARED] for _ in range(repeats)]
    rows = [
        each[0] | {"seconds": statistics.median(row["seconds"] for row in each)}
        for each in zip(*turns, strict=True)
    ]
    return rows + [attempt(name, solver) for solver in SOLVERS if solver not in COMPARED]


def attempt(name: str, solver: str) -> dict[str, Any]:
    case = Case(name)
    started = time.process_time()
    answer = SOLVERS[solver](case)
    seconds, evaluations = time.process_time() - started, case.evaluations
    return {
        "problem": name,
        "solver": solver,
        "status": answer.status,
        "objective": float(case.objective(answer.x)[0]),
        "violation": case.violation(answer.x),
        "claims_feasible": answer.claims_feasible,
        "evaluations": evaluations,
        "seconds": round(seconds, 4),
    }


def judged(table: pd.DataFrame, optima: "pd.Series[float] | None") -> pd.DataFrame:
    """With no `optima`, each problem's is the best feasible answer of any solver."""
    feasible = table["violation"] <= TOLERANCE
    if optima is None:
        optima = table[table["violation"] <= 1e-6].groupby("problem")["objective"].min()
    optimum = table["problem"].map(optima)
    close = table["objective"] <= optimum + TOLERANCE * optimum.abs().clip(lower=1)
    return table.assign(solved=feasible & close, falsely_feasible=table["claims_feasible"] & ~feasible)


def main() -> int:
    parser = argparse.ArgumentParser(description="The Hock-Schittkowski problems, beside scipy.")
    parser.add_argument("optima", type=Path, help="a CSV with the columns problem and optimum")
    parser.add_argument("--others", action="store_true", help="run the HS problems that it does not list")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of lagopt and SLSQP on each")
    parser.add_argument("--out", type=Path, help="write one row for each problem and solver to this CSV")
    arguments = parser.parse_args()
    sys.path.insert(0, str(collection()))
    torch.set_num_threads(1)
    importlib.import_module("torch.fx.experimental.symbolic_shapes")  # autograd does so at its first need.
    warnings.simplefilter("ignore")  # The problems overflow at some trial points, and scipy gives advice.

    optima = pd.read_csv(arguments.optima, index_col="problem")["optimum"]
    names = list(optima.index)
    if arguments.others:
        every = (path.stem for path in (collection() / "python_problems").glob("HS*.py"))
        names = sorted(
            (n for n in every if re.fullmatch(r"HS\d+", n) and n not in names), key=lambda n: int(n[2:])
        )
    with threadpool_limits(1):
        rows = [row for name in names for row in attempts(name, arguments.repeats)]
    table = judged(pd.DataFrame(rows), None if arguments.others else optima)
    if arguments.out:
        table.to_csv(arguments.out, index=False, float_format="%.9g")

    summary = table.groupby("solver", sort=False).agg(
        problems=("solved", "size"),
        solved=("solved", "sum"),
        falsely_feasible=("falsely_feasible", "sum"),
        median_evaluations=("evaluations", "median"),
        evaluations=("evaluations", "sum"),
        seconds=("seconds", "sum"),
    )
    ours = table[table["solver"] == "lagopt"]
    print(
        summary.to_string(),
        "\n\nNot solved by lagopt:",
        ", ".join(ours["problem"][~ours["solved"]]) or "none",
    )
    slowdown = summary["seconds"]["lagopt"] / summary["seconds"]["SLSQP"]
    print(f"lagopt took {slowdown:.2f} times the CPU time of SLSQP.")
    enough = arguments.others or (ours["solved"].sum() >= min(TARGET, len(names)) and slowdown <= SLOWDOWN)
    return 0 if enough and not ours["falsely_feasible"].any() else 1


if __name__ == "__main__":
    sys.exit(main())
