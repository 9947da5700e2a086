"""What many groups, and a sweep of 25 limits, cost, each beside its baseline.

Times are processor seconds, and the median of runs that alternate with the baseline's. Slow fits run once.
"""

import time
from functools import partial

import numpy as np

from lagopt_fair import FairEncoder, sweep
from lagopt_fair._evidence.comparison import _bound
from lagopt_fair.datasets import load_adult

from .common import finish, record, use_one_thread
from .levels_coverage import population

RUNS, ROWS_A_GROUP = 3, 300
SWEPT = np.linspace(0.05, 0.29, 25).round(2)


def encoder(sensitive, limit, **params):
    return FairEncoder(sensitive, {"parity_gap": limit}, objective="label", random_state=0, **params)


def fit_of(n_groups, rows, limit=0.4, **params):
    table = population([1 / n_groups] * n_groups, 0.01, rows)
    return partial(encoder("group", limit, **params).fit, *table)


def swept(template, X, y):
    assert sweep(template, {"parity_gap": SWEPT}, X, y).table.met.all()


def comparisons():
    """Each one's name, baseline, work, the most times the baseline that it should cost, and runs."""
    many = fit_of(200, 200 * ROWS_A_GROUP)
    yield "200 groups against 20, of one size", fit_of(20, 20 * ROWS_A_GROUP), many, 15, RUNS
    yield "200 groups against 20, in as many rows", fit_of(20, 200 * ROWS_A_GROUP), many, 15, RUNS
    X = load_adult()[0]
    y = X.pop("income")
    for name, sees in (("25 limits against 1", True), ("25 limits against 1, not seeing sex", False)):
        template = encoder("sex", 0.1, needs_sensitive=sees)
        yield name, partial(template.fit, X, y), partial(swept, template, X, y), 2, RUNS
    for name, params in (
        ("not seeing the group", {"needs_sensitive": False}),
        ("Gaussian", {"form": "gaussian"}),
    ):
        fits = (fit_of(count, count * ROWS_A_GROUP, 0.6, on_unmet="warn", **params) for count in (20, 200))
        yield f"200 groups against 20, of one size, {name}", *fits, 15, 1


def seconds(work):
    _bound.cache_clear()  # Or a run would gain from the one before.
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    use_one_thread()
    rows = []
    for name, baseline, work, most, runs in comparisons():
        usual, cost = np.median([(seconds(baseline), seconds(work)) for _ in range(runs)], axis=0)
        rows.append({"what": name, "baseline": usual, "seconds": cost, "times": cost / usual, "most": most})
        table = record("levels_cost", rows)
    finish({f"{row.what}: at most {row.most} times": row.times <= row.most for row in table.itertuples()})


if __name__ == "__main__":
    main()
