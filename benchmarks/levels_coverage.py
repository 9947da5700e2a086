"""How often a whole fit of levels is "met" and over its limit, on made-up populations whose truth is known.

A population is a large table. Each fit draws its rows from it, and its truth is counted on all of it.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from lagopt_fair import FairEncoder, LimitNotMetError

from .common import finish, record, use_one_thread

POPULATION = 30_000
# The groups' shares, the step that the columns are rounded to, the rows of a fit, and the limit on the gap.
POPULATIONS = {
    "two groups": ([0.4, 0.6], 0.01, 2_000, 0.12),
    "heavy ties": ([0.4, 0.6], 1.0, 2_000, 0.2),
    "a tiny group": ([0.03, 0.97], 0.01, 2_000, 0.35),
    "20 groups": ([0.05] * 20, 0.01, 4_000, 0.35),
}


def population(shares, step, rows=POPULATION):
    random = np.random.default_rng(0)
    group = random.choice(len(shares), rows, p=shares)
    skill = random.normal(size=rows) + 1.5 * group / (len(shares) - 1)
    columns = {"skill": skill, "proxy": random.normal(group % 2), "other": random.normal(size=rows)}
    X = (pd.DataFrame(columns) / step).round().assign(group=[f"g{each}" for each in group])
    return X, random.random(rows) < expit(2 * skill - 2)


def true_gap(z, group):
    shares = pd.crosstab(group, z[:, 0], normalize="index").to_numpy()
    return np.abs(shares[:, None] - shares).sum(2).max() / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200)
    fits = parser.parse_args().fits
    use_one_thread()
    rows = []
    for name, (shares, step, size, limit) in POPULATIONS.items():
        X, y = population(shares, step)
        gaps = []
        for seed in range(fits):
            drawn = np.random.default_rng(seed).integers(POPULATION, size=size)
            encoder = FairEncoder("group", {"parity_gap": limit}, objective="label", random_state=seed)
            try:
                encoder.fit(X.iloc[drawn].reset_index(drop=True), y[drawn])
            except (LimitNotMetError, ValueError):
                continue
            gaps.append(true_gap(encoder.transform(X), X.group))
        over = int((np.array(gaps) > limit).sum())
        rows.append(
            {
                "population": name,
                "limit": limit,
                "fits": fits,
                "met": len(gaps),
                "over": over,
                "median_gap": np.median(gaps),
            }
        )
        table = record("levels_coverage", rows)
    finish({"over the limit in at most 5% of the fits": (table.over <= 0.05 * fits).all()})


if __name__ == "__main__":
    main()
