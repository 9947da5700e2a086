"""How often a model that was called "met" breaks its limit on the population, and its accuracy, beside peers.

python -m benchmarks.rates ACS_FOLDER [--only Adult] [--splits 40]

Each run is appended to results/rates_runs.csv, and is not repeated. Delete that file to start again.
"""

import argparse
import time
from functools import cache

import numpy as np
import pandas as pd
import torch

from lagopt import Problem, at_least, at_most, rates

from . import populations
from .common import RESULTS, finish, record, use_one_thread
from .populations import Network, Shuffled, figures, loss
from .rate_peers import Cooper, Fairlearn, Fairret, excess

RUNS = RESULTS / "rates_runs.csv"
KEYS = ["table", "kind", "limit", "method", "seed"]
LIMITS = {"recall": 0.8, "gap": 0.05, "ratio": 0.8}
# Peers run at these too, so that their accuracy is known at our models' true values.
TIGHTER, TIGHTER_SPLITS = {"recall": 0.83, "gap": 0.015, "ratio": 0.94}, 10
SMALL_GAP, SMALL_GAP_SPLITS, TUNING_SEED = 0.02, 20, 1_000
PEERS = {"Cooper": Cooper, "fairret": Fairret, "fairlearn": Fairlearn}
VIEW = rates.Classifier(score=lambda out: out[0], label=lambda out: out[1], group=lambda out: out[2])


def absolute_gap(values, group):
    return (values[group == 1].mean() - values[group == 0].mean()).abs()


def stated(kind, limit, method):
    if method == "abs":
        return at_most(
            lambda out: absolute_gap((out[0] > 0).float(), out[2]),
            limit,
            surrogate=lambda out: absolute_gap(out[0].sigmoid(), out[2]),
        )
    if kind == "gap":
        return at_most(rates.gap(VIEW.positive_rate()), limit)
    return at_least(VIEW.recall() if kind == "recall" else rates.ratio(VIEW.positive_rate()), limit)


def ours(population, kind, limit, method, seed):
    training, validation, test = population.split(seed)
    model = Network(training[0].shape[1], seed)
    solution = Problem(
        loss,
        [stated(kind, limit, method)],
        model=model,
        data=Shuffled(training),
        validation=[validation],
        test=[test] if method == "certified" else None,
    ).solve(seed=seed, progress=False)
    return solution.feasible, lambda rows: model(rows)[0] > 0


def peer(population, kind, limit, method, seed, setting):
    """It counts as met if its bare figure on the validation rows is. Also gives its accuracy there."""
    training, validation, _ = population.split(seed)
    decide = PEERS[method].fit(kind, limit, training, validation, seed, setting)
    found = figures(decide(validation), validation)
    return excess(kind, found[kind], limit), found["accuracy"], decide


@cache
def tuned(population, kind, limit, method):
    """On a split of its own: the most accurate setting that keeps the limit, or else the nearest."""

    def rank(setting):
        past, accuracy, _ = peer(population, kind, limit, method, TUNING_SEED, setting)
        return max(past, 0.0), -accuracy

    grid = PEERS[method].grid
    return grid[0] if len(grid) == 1 else min(grid, key=rank)


def run(population, kind, limit, method, seed):
    setting = None
    if method in PEERS:
        # Only a penalty needs another setting for another limit.
        setting = tuned(population, kind, limit if method == "fairret" else LIMITS[kind], method)
    start = time.process_time()
    if setting is None:
        met, decide = ours(population, kind, limit, method, seed)
    else:
        past, _, decide = peer(population, kind, limit, method, seed, setting)
        met = past <= 0
    seconds = time.process_time() - start
    with torch.no_grad():
        true = figures(decide(population.rows), population.rows)
    return {"met": met, "true_value": true[kind], "accuracy": true["accuracy"], "seconds": seconds}


def planned(table, splits):
    for seed in range(splits):
        for kind, limit in LIMITS.items():
            peers = [name for name, each in PEERS.items() if kind in each.kinds]
            yield from ((kind, limit, method, seed) for method in ("default", "certified", *peers))
            yield from ((kind, TIGHTER[kind], method, seed) for method in peers if seed < TIGHTER_SPLITS)
        if table == "Adult" and seed < SMALL_GAP_SPLITS:
            yield from (("gap", SMALL_GAP, method, seed) for method in ("default", "abs"))


def best_peer(runs, value):
    """The highest accuracy at this true value, between each peer's medians at its two limits.

    Medians, since a peer's run can collapse. Past its limits, a peer keeps the nearer one's accuracy.
    """
    medians = runs[runs.method.isin(PEERS)].groupby(["method", "limit"])[["true_value", "accuracy"]].median()
    peers = medians.sort_values("true_value").groupby("method")
    return max(np.interp(value, each.true_value, each.accuracy) for _, each in peers)


def summary(runs):
    rows = []
    for (table, kind, limit, method), own in runs.groupby(KEYS[:-1]):
        if limit == TIGHTER[kind]:
            continue
        met, value = own[own.met], own.true_value.mean()
        row = {
            "table": table,
            "kind": kind,
            "limit": limit,
            "method": method,
            "runs": len(own),
            "met": len(met),
        }
        row["broken"] = int((excess(kind, met.true_value, limit) > 0).sum())
        row |= {"true_value": value, "accuracy": own.accuracy.mean(), "seconds": own.seconds.median()}
        rows.append(row | {"best_peer": best_peer(runs[(runs.table == table) & (runs.kind == kind)], value)})
    return record("rates", rows)


def targets(found):
    main, small = (
        found[found.limit != SMALL_GAP],
        found[found.limit == SMALL_GAP].set_index("method").accuracy,
    )
    default, certified = (main[main.method == each] for each in ("default", "certified"))
    both = pd.concat([default, certified])
    return {
        "by default, at most 10% of met models break the limit": (default.broken <= 0.1 * default.met).all(),
        "certified, at most 5% do": (certified.broken <= 0.05 * certified.met).all(),
        "at least 90% of runs end met": (both.met >= 0.9 * both.runs).all(),
        "within 1 point of the best peer": (both.accuracy >= both.best_peer - 0.01).all(),
        "gap.abs() within 0.5 points of rates.gap": small.get("abs", 0) >= small.get("default", 1) - 0.005,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acs", help="the folder of national2018.csv and national2019.csv")
    parser.add_argument("--only", choices=["Adult", "ACS"])
    parser.add_argument("--splits", type=int, default=40)
    arguments = parser.parse_args()
    use_one_thread()
    done = set(pd.read_csv(RUNS)[KEYS].itertuples(index=False)) if RUNS.exists() else set()
    for table in [arguments.only] if arguments.only else ["Adult", "ACS"]:
        population = populations.adult() if table == "Adult" else populations.acs(arguments.acs)
        for plan in planned(table, arguments.splits):
            if (table, *plan) not in done:
                row = pd.DataFrame([dict(zip(KEYS, (table, *plan), strict=True)) | run(population, *plan)])
                row.round(5).to_csv(RUNS, mode="a", header=not RUNS.exists(), index=False)
    found = summary(pd.read_csv(RUNS))
    print(found.to_string(index=False))
    finish(targets(found))


if __name__ == "__main__":
    main()
