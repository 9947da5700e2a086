"""Brief runs of both plugins. Each returns plain values, so that two runs can be compared exactly."""

import numpy as np
import pandas as pd
import pytest
import torch

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, audit, methods, sweep
from lagopt_imitate import clone, evaluate, imitate, record
from tests.imitate.toys import Aim, Cues

BRIEF = DescentAscent(lr=2e-2, steps=12, check_every=6, tolerance=None, repairs=0)
barely_trained = pytest.mark.filterwarnings("ignore::lagopt_fair.LimitWarning")


def people(rows=300):
    random = np.random.default_rng(0)
    tall, skill = random.random(rows) < 0.5, random.normal(size=rows)
    columns = {
        "sex": np.where(tall, "m", "f"),
        "height": random.normal(3 * tall),
        "skill": skill,
        "job": random.choice(["nurse", "cook", "clerk"], rows),
    }
    return pd.DataFrame(columns), skill + tall > 0.5


def encoder(limits, sensitive="sex", **params):
    usual = {"n_components": 2, "solver": BRIEF, "on_unmet": "warn", "random_state": 0}
    return FairEncoder(sensitive, limits, **usual | params)


def outcome(fitted, X):
    return repr(fitted.verdict_), fitted.transform(X).tolist(), fitted.fitted_.objective_value


def audited_fit(**params):
    """With a continuous sensitive column, which has networks and counts of its own."""
    X, y = people()
    limits = {"rate": 5, "odds_leakage": 2, "accuracy": 0.1}
    return outcome(encoder(limits, "height", continuous="height", **params).fit(X, y), X)


def certified_sweep(**params):
    X, y = people()
    swept = sweep(encoder({"rate": 5}, **params), {"parity_gap": [0.9, 0.95]}, X, y)
    return [outcome(each, X) for each in swept.encoders]


def stand_alone_audit():
    X, _ = people(120)
    return repr(audit(X[["height", "skill"]], X["sex"]).findings)


def earlier_methods():
    X, y = people()
    made = [method(1.0) for method in (methods.zemel, methods.laftr, methods.vfae)]
    fitted = [each.fit(X, y, sensitive="sex", n_components=2, solver=BRIEF, random_state=0) for each in made]
    return [(each.transform(X).tolist(), each.solution.history.to_csv()) for each in fitted]


def imitation(device="cpu"):
    """With numbers for actions, and with choices."""
    found = []
    for environment, limits in ((Aim, {"cost:effort": 99}), (Cues, {"return": -99})):
        shown = record(environment, None, 8)
        start = clone(environment, shown, steps=4).to(device)
        learned = imitate(
            environment, shown, limits=limits, start=start, rounds=1, episodes=4, audit_episodes=30
        )
        found += [evaluate(environment, each, 8).to_dict() for each in (start, learned.policy)]
        found.append(torch.nn.utils.parameters_to_vector(learned.policy.parameters()).tolist())
    return found
