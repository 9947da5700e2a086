"""A Gaussian z's accuracy against its certified parity gap: fit on adult.data, measured on adult.test.

The vendor's classifier is boosted trees on z. The ceiling is boosted trees on the raw table with a threshold
for each sex, set on the training rows: it needs sex at decision time, and binds no other classifier.
"""

import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier

from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_adult

from .common import RESULTS, finish, record, use_one_thread

SETTINGS = [("reconstruction", 0.15), *(("label", limit) for limit in (0.10, 0.05, 0.15, 0.20, 0.30))]


def accuracy_and_gap(decisions, table):
    male = (table.sex == "Male").to_numpy()
    return (decisions == (table.income == ">50K")).mean(), abs(
        decisions[male].mean() - decisions[~male].mean()
    )


def ceilings(train, test, limits):
    kinds = {name: train[name].astype("category").dtype for name in train.select_dtypes(exclude="number")}
    features = [table.astype(kinds).drop(columns="income") for table in (train, test)]
    trees = HistGradientBoostingClassifier(random_state=0).fit(features[0], train.income == ">50K")
    scores = [trees.predict_proba(each)[:, 1] for each in features]

    def outcome(side, table, thresholds):
        return accuracy_and_gap(scores[side] > np.where(table.sex == "Male", *thresholds), table)

    grid = [(male, female) for male in np.arange(0.4, 0.9, 0.02) for female in np.arange(0.06, 0.6, 0.02)]
    tried = {thresholds: outcome(0, train, thresholds) for thresholds in grid}
    best = {limit: max((t for t in grid if tried[t][1] <= limit), key=tried.get) for limit in limits}
    return {limit: outcome(1, test, thresholds)[0] for limit, thresholds in best.items()}


def plot(medians):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    label, unlabelled = medians.loc["label"], medians.loc["reconstruction"]
    axes.plot(label.index, label.ceiling, "--", color="grey", label="ceiling: a threshold for each sex")
    axes.plot(label.certified, label.accuracy, "o-", label="z trained on the label")
    axes.plot(unlabelled.certified, unlabelled.accuracy, "s", label="z trained with no label")
    axes.set(xlabel="certified parity gap", ylabel="accuracy on adult.test")
    axes.legend(frameon=False)
    figure.savefig(RESULTS / "frontier.png", dpi=110)


def main():
    use_one_thread()
    train, test = load_adult()
    ceiling = ceilings(train, test, {limit for _, limit in SETTINGS})
    rows = []
    for objective, limit in SETTINGS:
        for seed in range(3):
            encoder = FairEncoder(
                ["sex"], {"parity_gap": limit}, objective=objective, form="gaussian", random_state=seed
            )
            start = time.process_time()
            encoder.fit(train.drop(columns="income"), train.income if objective == "label" else None)
            seconds = time.process_time() - start
            vendor = HistGradientBoostingClassifier(random_state=0).fit(
                encoder.transform(train), train.income == ">50K"
            )
            accuracy, gap = accuracy_and_gap(vendor.predict(encoder.transform(test)), test)
            rows.append(
                {
                    "objective": objective,
                    "limit": limit,
                    "seed": seed,
                    "certified": encoder.verdict_["parity_gap"].value,
                    "seen_gap": gap,
                    "accuracy": accuracy,
                    "ceiling": ceiling[limit],
                    "seconds": seconds,
                }
            )
            table = record("frontier", rows)
    medians = table.drop(columns="seed").groupby(["objective", "limit"]).median()
    print(medians)
    plot(medians)
    finish(
        {
            "on the label, gap 0.10: accuracy >= 0.850": medians.accuracy["label", 0.10] >= 0.850,
            "with no label, gap 0.15: accuracy >= 0.810": medians.accuracy["reconstruction", 0.15] >= 0.810,
            "under 60 s a fit": table.seconds.max() < 60,
        }
    )


if __name__ == "__main__":
    main()
