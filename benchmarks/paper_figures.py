"""What the paper's Figures 1 to 3 and Table 2 share: a fit, and what is measured of it on the test rows."""

import time
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lagopt_fair import FairEncoder, LimitWarning, group_gaps, information

from .common import outside_leakage


def fit(data, seed, **settings):
    """The encoder and its figures. `rate` and `leakage` are the verdict's, from the held-out rows."""
    encoder = FairEncoder(on_unmet="warn", progress=False, random_state=seed, **data.params, **settings)
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LimitWarning)
        encoder.fit(data.train)
    seconds = time.process_time() - start
    verdict = encoder.verdict_
    found = information(encoder, data.test, reference=data.train)
    return encoder, {
        "fit_seconds": seconds,
        "steps": int(encoder.history_.index[-1]),
        "noise_share": encoder.fitted_.form.model.noise_share,
        "met": all(each.met for each in verdict.values()),
        **{name: each.value for name, each in verdict.items()},
        "leakage_estimate": verdict["leakage"].estimate,
        "test_L_r": -encoder.score(data.test),
        **{f"test_{name}": nats for name, nats in found._asdict().items()},
    }


def vendor(data, encoder):
    """A logistic regression on z. `chance_gap` is its mean parity gap when the groups are shuffled."""
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000))
    classifier.fit(encoder.transform(data.train), data.y)
    scores = classifier.predict_proba(encoder.transform(data.test))[:, 1]
    _, group = _groups(data)
    shuffled = np.random.default_rng(0).permutation
    return {
        "auc": roc_auc_score(data.test_y, scores),
        "parity_gap": group_gaps(scores > 0.5, group).parity,
        "chance_gap": np.mean([group_gaps(scores > 0.5, shuffled(group)).parity for _ in range(20)]),
    }


def outsider(data, encoder):
    """The held-out rows steer a learned run, so outside probes check it on rows that did not."""
    group, test_group = _groups(data)
    if len(np.unique(group)) > 2:
        return {}  # They grow a tree for each group, which costs more than the fit.
    found = outside_leakage(encoder.transform(data.train), group, encoder.transform(data.test), test_group)
    return {"test_leakage_outside": max(found.values())}


def _groups(data):
    return [table[data.params["sensitive"]].sum(axis=1).to_numpy(str) for table in (data.train, data.test)]
