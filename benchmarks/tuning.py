"""Choosing a method's setting on rows of adult.data, so that adult.test is only ever used to report."""

from functools import cache

from lagopt_fair.datasets import load_paper_adult


@cache
def tables(judged_on, quick):
    """The rows to fit, and the rows to judge: the last fifth of adult.data for "tuning", else adult.test."""
    train, test = load_paper_adult()
    if quick:
        train, test = train[:8_000], test[:4_000]
    if judged_on == "tuning":
        cut = len(train) * 4 // 5
        return train[:cut], train[cut:].reset_index(drop=True)
    return train, test


def tune_and_test(runs, run, candidates, merit, quick, seedless=()):
    """The tuning runs and the test runs. `candidates` lists settings by method; `merit` ranks their runs."""
    tried, tested = [], []
    for method, settings in candidates.items():
        chosen = settings[0]
        if len(settings) > 1 and not quick:
            rows = [runs.once(run, method=method, rows="tuning", seed=0, setting=each) for each in settings]
            chosen = max(rows, key=merit)["setting"]
            tried += rows
        for seed in range(1 if quick or method in seedless else 3):
            tested.append(runs.once(run, method=method, rows="test", seed=seed, setting=chosen))
    return tried, tested


def flat(rows):
    """With each setting as text, for a data file."""
    return [{**row, "setting": " ".join(f"{k}={v}" for k, v in row["setting"].items())} for row in rows]
