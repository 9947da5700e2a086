"""The table form on Adult, and for targets that it never saw, beside the Gaussian form and three peers.

python -m benchmarks.table_form ACS_FOLDER DIABETES_FILE [--only METHOD ...]

Each run is appended to results/table_form_runs.csv, and is not repeated. Delete that file to start again.
"""

import argparse
import time
import warnings

import pandas as pd

from lagopt_fair import FairEncoder

from . import table_peers, table_tasks
from .common import RESULTS, finish, record, use_one_thread
from .table_tasks import outsider, vendor

RUNS = RESULTS / "table_form_runs.csv"
KEYS = ["table", "target", "method", "limit", "seed"]
FIGURES = ["met", "seconds", "unchanged", "accuracy", "auc", "found"]
LIMIT, SEEDS, ACCURACY_AT = 0.02, 3, {0.01: 0.825, 0.05: 0.835}
PEERS = {
    "raw": lambda train, test, sensitive: [each.drop(columns=sensitive) for each in (train, test)],
    "quantile repair": table_peers.quantile_repair,
    "LEACE": table_peers.leace,
    "CorrelationRemover": table_peers.correlation_remover,
}


def run(task, target, method, limit, seed):
    train, test, y, test_y = task.without(target)
    start, figures = time.process_time(), {}
    if method in PEERS:
        released = PEERS[method](train, test, task.sensitive)
        figures["seconds"] = time.process_time() - start
    else:
        encoder = FairEncoder(
            [task.sensitive], {"leakage": limit}, form=method, on_unmet="warn", random_state=seed
        )
        with warnings.catch_warnings(action="ignore"):
            figures["met"] = encoder.fit(train).verdict_["leakage"].met
        figures["seconds"] = time.process_time() - start
        released = [pd.DataFrame(encoder.transform(each)) for each in (train, test)]
    if method in ("table", "quantile repair"):
        before, after = (each.astype(object).fillna("") for each in (test[released[1].columns], released[1]))
        figures["unchanged"] = (before == after).to_numpy().mean()
    found = outsider(*released, train[task.sensitive], test[task.sensitive])
    return figures | vendor(*released, y, test_y) | {"found": max(found.values())}


def planned(tasks):
    yield from (("Adult", "income", "table", limit, seed) for limit in ACCURACY_AT for seed in range(SEEDS))
    for seed in range(SEEDS):
        for table, task in tasks.items():
            methods = ["table", *(("gaussian", *PEERS) if seed == 0 else ())]
            yield from ((table, target, method, LIMIT, seed) for target in task.targets for method in methods)


def summary(runs):
    """`kept` is the share of the raw table's AUC above chance: each target's median, and then their mean."""
    raw = runs[runs.method == "raw"].set_index(["table", "target"]).auc.rename("raw")
    runs = runs.join(raw, on=["table", "target"]).assign(kept=lambda it: (it.auc - 0.5) / (it.raw - 0.5))
    medians = runs.groupby(KEYS[:-1])[["kept", "unchanged", "accuracy", "seconds"]].median()
    by_method = ["table", "method", "limit"]
    found = (
        medians.groupby(by_method)
        .mean()
        .join(
            runs.groupby(by_method).agg(
                runs=("seed", "size"),
                met=("met", lambda it: it.sum(min_count=1)),
                most_found=("found", "max"),
            )
        )
    )
    return record("table_form", found.reset_index())


def targets(found):
    ours = found[found.method == "table"]
    adult, withheld = (
        ours[ours.limit != LIMIT].set_index("limit"),
        ours[ours.limit == LIMIT].set_index("table"),
    )
    gaussian = found[found.method == "gaussian"].set_index("table").kept
    return {
        **{
            f"Adult at {limit}: an accuracy of {least}": adult.accuracy[limit] >= least
            for limit, least in ACCURACY_AT.items()
        },
        "Adult at 0.01: 80% of the cells are unchanged": adult.unchanged[0.01] >= 0.8,
        "every fit is met": (ours.met == ours.runs).all(),
        "no outside probe is over the limit": (ours.most_found <= ours.limit).all(),
        "85% of the AUC above chance is kept": (withheld.kept >= 0.85).all(),
        "ahead of the Gaussian form on every table": (withheld.kept > gaussian[withheld.index]).all(),
        "under 60 s a fit": (ours.seconds < 60).all(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acs", help="the folder of national2018.csv and national2019.csv")
    parser.add_argument("diabetes", help="diabetic_data.csv.gz")
    parser.add_argument("--only", nargs="+", metavar="METHOD", choices=["table", "gaussian", *PEERS])
    arguments = parser.parse_args()
    use_one_thread()
    tasks = {
        "Adult": table_tasks.adult(),
        "ACS": table_tasks.acs(arguments.acs),
        "Diabetes": table_tasks.diabetes(arguments.diabetes),
    }
    done = set(pd.read_csv(RUNS)[KEYS].itertuples(index=False)) if RUNS.exists() else set()
    for table, *plan in planned(tasks):
        if (table, *plan) not in done and plan[1] in (arguments.only or plan):
            row = dict(zip(KEYS, (table, *plan), strict=True)) | run(tasks[table], *plan)
            row = pd.DataFrame([row], columns=KEYS + FIGURES)
            row.round(5).to_csv(RUNS, mode="a", header=not RUNS.exists(), index=False)
    if not arguments.only:
        found = summary(pd.read_csv(RUNS))
        print(found.to_string(index=False))
        finish(targets(found))


if __name__ == "__main__":
    main()
