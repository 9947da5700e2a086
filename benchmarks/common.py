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
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_val_predict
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


def density_leakage(encoder, train, test, group, test_group):
    """Nats found in the test rows' release by an outsider who also has the encoder's density of every row.

    The groups' mixtures are over the rows of both tables, less those of the scored row's person. Their log
    ratios are calibrated by cross-fitting. It shares no code with the audit.
    """
    table = pd.concat([test, train], ignore_index=True)
    person = table.index if encoder.id_column is None else table[encoder.id_column]
    person = torch.from_numpy(pd.factorize(person)[0])
    group = pd.factorize(np.concatenate([test_group, group]))[0]
    with torch.no_grad():
        mean, log_std = map(
            torch.Tensor.double, encoder.fitted_.form.model.law(encoder.fitted_.task.rows(table))
        )
    precision = (-2 * log_std).exp()
    slopes = torch.cat([precision * mean, -precision / 2], dim=1)
    constant = -(precision * mean**2 / 2 + log_std).sum(1)
    members = torch.nn.functional.one_hot(torch.from_numpy(group)).float()
    z = torch.tensor(np.asarray(encoder.transform(test)), dtype=torch.float64)
    sums = torch.zeros(len(test), members.shape[1])
    for rows in torch.arange(len(test)).split(16):
        log_densities = torch.cat([z[rows], z[rows] ** 2], dim=1) @ slopes.T + constant
        log_densities[person[rows, None] == person] = -torch.inf
        log_densities -= log_densities.amax(1, keepdim=True)
        sums[rows] = log_densities.float().clamp(min=-60).exp() @ members
    # A bare ratio rests on too few rows, so it is shrunk towards the groups' shares, by several amounts.
    shares, test_group = members.mean(0), group[: len(test)]
    ratios = [(sums / shares + amount).log() for amount in (0.01, 0.1, 1.0, 10.0)]
    features = torch.cat([ratio - ratio.mean(1, keepdim=True) for ratio in ratios], dim=1).numpy()
    guess = cross_val_predict(
        LogisticRegression(max_iter=1000),
        features,
        test_group,
        groups=person[: len(test)].numpy(),
        cv=GroupKFold(5),
        method="predict_proba",
    )
    return -np.log(shares.numpy()[test_group]).mean() - log_loss(test_group, guess)
