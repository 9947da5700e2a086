"""Problems with kinks, beside cvxpy with Clarabel.

    python -m benchmarks.nonsmooth [--seed N] [--float32] [--out FILE]

The problems are in nonsmooth_problems.py. lagopt gets the torch code and default settings, and cvxpy's answer
is the optimum. A problem is solved if lagopt says CONVERGED, every limit is met, and the objective is within
1e-4 max(1, |optimum|). Times are CPU seconds on one thread; cvxpy's include its compilation.
"""

import argparse
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from lagopt import Status

from .nonsmooth_problems import PROBLEMS, Data

TURNOVER_SECONDS = 5.0


def attempt(name, seed, dtype):
    ours, theirs = PROBLEMS[name](Data(seed, dtype)).ours, PROBLEMS[name](Data(seed)).theirs
    started = time.process_time()
    optimum = theirs.solve(solver="CLARABEL")
    between = time.process_time()
    solution = ours.solve(progress=False)
    ended = time.process_time()
    error = (solution.objective - optimum) / max(1.0, abs(optimum))
    return {
        "problem": name,
        "variables": sum(each.size for each in theirs.variables()),
        "status": solution.status.name,
        "solved": solution.status is Status.CONVERGED and solution.feasible and abs(error) <= 1e-4,
        "optimum": optimum,
        "error": error,
        "steps": solution.steps,
        "seconds": round(ended - between, 2),
        "cvxpy_seconds": round(between - started, 3),
    }


def main():
    parser = argparse.ArgumentParser(description="Problems with kinks, beside cvxpy.")
    parser.add_argument("--seed", type=int, default=0, help="draws the problems' data")
    parser.add_argument("--float32", action="store_true", help="give lagopt single precision")
    parser.add_argument("--out", type=Path, help="write the table to this CSV")
    arguments = parser.parse_args()
    dtype = torch.float32 if arguments.float32 else torch.float64

    torch.set_num_threads(1)
    with threadpool_limits(1):
        attempt(
            "enclosing ball", arguments.seed, dtype
        )  # So that modules loaded on first use are not counted.
        table = pd.DataFrame([attempt(name, arguments.seed, dtype) for name in PROBLEMS]).set_index("problem")
    print(table.to_string(float_format="{:.3g}".format))
    if arguments.out:
        table.to_csv(arguments.out, float_format="%.10g")
    print(
        f"\nSolved {table.solved.sum()} of {len(table)} in {table.seconds.sum():.1f} s; "
        f"cvxpy took {table.cvxpy_seconds.sum():.1f} s."
    )
    return 0 if table.solved.all() and table.seconds["turnover limit"] < TURNOVER_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
