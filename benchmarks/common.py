"""What the fairness benchmarks share: one thread, result files, targets, and outside classifiers."""

import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).parent / "results"


def use_one_thread():
    torch.set_num_threads(1)
    threadpool_limits(1)
    # The first optimiser imports much of torch, which is no part of any fit.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def record(name, rows):
    """Print the newest row, and write all so far."""
    table = pd.DataFrame(rows).round(4)
    table.to_csv(RESULTS / f"{name}.csv", index=False)
    print(table.tail(1).to_string(index=False, header=len(rows) == 1), flush=True)
    return table


def finish(targets):
    """Exit with 1 unless every target, by its description, is reached."""
    for description, reached in targets.items():
        print("reached" if reached else "MISSED ", description)
    sys.exit(0 if all(targets.values()) else 1)


def outside_leakage(z, group, test_z, test_group):
    """Nats found by an outsider who has the release with its groups, and shares no code with the audit."""
    probes = {
        "trees": HistGradientBoostingClassifier(learning_rate=0.05, max_iter=500, random_state=1),
        "network": make_pipeline(
            StandardScaler(), MLPClassifier((100, 100), learning_rate_init=2e-3, max_iter=25, random_state=1)
        ),
    }
    groups, counts = np.unique(group, return_counts=True)
    blind = log_loss(test_group, np.tile(counts / counts.sum(), (len(test_group), 1)), labels=groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        guesses = {
            name: probe.fit(z.astype(float), group).predict_proba(test_z.astype(float))
            for name, probe in probes.items()
        }
    guesses["both"] = sum(guesses.values()) / len(probes)
    return {name: blind - log_loss(test_group, guess, labels=groups) for name, guess in guesses.items()}
