"""Levels and FairClassifier beside today's peers: accuracy, time, and how often a stated gap is broken.

Every method is asked for a parity gap of 0.1 between the sexes, on the same random splits. All but FARE
start from boosted trees.
"""

import argparse
import time

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from oxonfair import DataDict, FairPredictor, group_metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from lagopt_fair import FairClassifier, FairEncoder
from lagopt_fair.datasets import load_adult

from .common import RESULTS, finish, record, use_one_thread
from .data import load_acs
from .fare import fare

LIMIT = 0.1


def coded(table):
    return table.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def trees_for(table):
    return HistGradientBoostingClassifier(
        categorical_features=list(table.dtypes == "category"), random_state=0
    )


def levels(X, y, test, seed):
    encoder = FairEncoder("sex", {"parity_gap": LIMIT}, objective="label", random_state=seed).fit(X, y)
    shares = y.groupby(encoder.transform(X)[:, 0]).mean()
    return shares.reindex(encoder.transform(test)[:, 0]) > 0.5


def classifier(X, y, test, seed):
    return FairClassifier("sex", {"parity_gap": LIMIT}, random_state=seed).fit(X, y).predict(test)


def threshold_optimizer(X, y, test, seed):
    first, second = train_test_split(X.index, test_size=0.3, random_state=seed)
    model = trees_for(X).fit(coded(X).loc[first], y[first])
    optimizer = ThresholdOptimizer(estimator=model, prefit=True, predict_method="predict_proba", tol=LIMIT)
    optimizer.fit(coded(X).loc[second], y[second].astype(int), sensitive_features=X.sex[second])
    return optimizer.predict(coded(test), sensitive_features=test.sex, random_state=seed)


def exponentiated_gradient(X, y, test, seed):
    # Its bound is on each group's distance from the mean of all rows.
    parity = DemographicParity(difference_bound=LIMIT * X.sex.value_counts(normalize=True).max())
    blind, blind_test = (table.drop(columns="sex") for table in (X, test))
    reduction = ExponentiatedGradient(trees_for(blind), parity)
    reduction.fit(coded(blind), y.astype(int), sensitive_features=X.sex)
    return reduction.predict(coded(blind_test), random_state=seed)


def oxonfair(X, y, test, seed):
    first, second = train_test_split(X.index, test_size=0.3, random_state=seed)
    model = trees_for(X).fit(coded(X).loc[first], y[first])
    rows = coded(X).loc[second]
    predictor = FairPredictor(model, DataDict(y[second].astype(int).to_numpy(), rows, rows.sex.to_numpy()))
    predictor.fit(group_metrics.accuracy, group_metrics.demographic_parity, LIMIT)
    return predictor.predict(DataDict(np.zeros(len(test)), coded(test), coded(test).sex.to_numpy()))


def fare_tree(X, y, test, seed):
    both = pd.concat([X, test])
    labels = np.pad(y.to_numpy(float), (0, len(test)))
    return fare(both.drop(columns="sex"), labels, both.sex.cat.codes.to_numpy(int), len(X), LIMIT)[len(X) :]


METHODS = {
    "levels": levels,
    "FairClassifier": classifier,
    "ThresholdOptimizer": threshold_optimizer,
    "ExponentiatedGradient": exponentiated_gradient,
    "OxonFair": oxonfair,
    "FARE": fare_tree,
}


def tables(acs):
    adult = pd.concat(load_adult(), ignore_index=True)
    yield "Adult", adult.drop(columns="income"), adult.income == ">50K"
    if acs:
        people = pd.concat(load_acs(acs), ignore_index=True).rename(columns={"SEX": "sex"})
        yield "ACS", people.drop(columns="PINCP"), people.PINCP > 50_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--acs", metavar="DIR", help="holds national2018.csv and national2019.csv")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=list(METHODS), help="the others' rows are kept"
    )
    given = parser.parse_args()
    use_one_thread()
    rows = []
    if (earlier := RESULTS / "level_peers.csv").exists():
        rows = [row for row in pd.read_csv(earlier).to_dict("records") if row["method"] not in given.methods]
    for name, table, label in tables(given.acs):
        table = table.astype(dict.fromkeys(["sex", *table.select_dtypes(exclude="number")], "category"))
        for seed in range(given.splits):
            X, test, y, test_y = train_test_split(table, label, test_size=1 / 3, random_state=seed)
            for method in given.methods:
                start = time.process_time()
                decisions = np.asarray(METHODS[method](X, y, test, seed), bool)
                seconds = time.process_time() - start
                gap = np.ptp(pd.Series(decisions, test.index).groupby(test.sex).mean())
                figures = {"accuracy": (decisions == test_y).mean(), "gap": gap, "seconds": seconds}
                rows.append({"table": name, "split": seed, "method": method, **figures})
                results = record("level_peers", rows)
    by_method = results.assign(over=results.gap > LIMIT).groupby(["table", "method"], sort=False)
    over = by_method.over.sum()
    print(by_method[["accuracy", "gap", "seconds"]].median().assign(over=over).to_string())
    finish(
        {
            f"{method}: the test gap is over the limit in at most 2 splits of 20": (
                over[:, method].max() <= given.splits / 10
            )
            for method in ("levels", "FairClassifier")
            if method in given.methods
        }
    )


if __name__ == "__main__":
    main()
