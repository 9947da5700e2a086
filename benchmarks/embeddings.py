"""The time of a fit on 20,000 embeddings of 384 numbers, what z keeps of them, and what it leaks.

The embeddings are Adult's columns, less sex and income, through a fixed random network, plus noise. All
figures are of the other 28,842 rows. PCA and LEACE give as many numbers as z has.
"""

import time

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_adult

from .common import density_leakage, finish, outside_leakage, record, use_one_thread

ROWS, LENGTH, COMPONENTS = 20_000, 384, 10
LIMITS = {"leakage 0.02": {"leakage": 0.02}, "default": None}
SEEDS = 2


def embedded_adult():
    table, generator = pd.concat(load_adult(), ignore_index=True), np.random.default_rng(0)
    inputs = pd.get_dummies(table.drop(columns=["income", "sex"])).to_numpy(float)
    inputs = (inputs - inputs.mean(0)) / np.where(inputs.max(0) > 1, inputs.std(0), 1)
    hidden = np.tanh(inputs @ generator.normal(size=(inputs.shape[1], 512)) / 3)
    vectors = hidden @ generator.normal(size=(512, LENGTH))
    vectors = vectors / vectors.std() + 0.5 * generator.normal(size=vectors.shape)
    return vectors.astype(np.float32), (table.sex == "Male").to_numpy(), (table.income == ">50K").to_numpy()


def pca(vectors, male):
    return PCA(COMPONENTS, random_state=0).fit(vectors[:ROWS]).transform(vectors)


def leace(vectors, male):
    vectors = torch.tensor(vectors).double()
    return pca(LeaceEraser.fit(vectors[:ROWS], torch.tensor(male[:ROWS]).double())(vectors).numpy(), male)


def measured(z, vectors, male, rich):
    """The probes learn from the fit's rows, and again from fresh ones, which an encoder may treat apart."""
    fit, fresh = slice(ROWS), slice(ROWS, None)
    rebuilt = LinearRegression().fit(z[fit], vectors[fit]).predict(z[fresh])
    score = LogisticRegression(max_iter=1_000).fit(z[fit], rich[fit]).decision_function(z[fresh])
    halves = slice(ROWS, None, 2), slice(ROWS + 1, None, 2)
    found = {
        name: max(outside_leakage(z[seen], male[seen], z[unseen], male[unseen]).values())
        for name, (seen, unseen) in {"outside_from_fit": (fit, fresh), "outside_from_fresh": halves}.items()
    }
    return {
        "variance_kept": r2_score(vectors[fresh], rebuilt),
        "auc": roc_auc_score(rich[fresh], score),
        **found,
    }


def main():
    use_one_thread()
    vectors, male, rich = embedded_adult()
    table, rows = pd.DataFrame({"embedding": list(vectors), "male": male}), []
    train, test = table[:ROWS], table[ROWS:]
    for name, reduce in {"PCA": pca, "LEACE, PCA": leace}.items():
        start = time.process_time()
        z = reduce(vectors, male)
        seconds = time.process_time() - start
        rows.append({"method": name, "seed": 0, "seconds": seconds, **measured(z, vectors, male, rich)})
        record("embeddings", rows)
    for name, limits in LIMITS.items():
        for seed in range(SEEDS):
            start = time.process_time()
            encoder = FairEncoder(["male"], limits, random_state=seed).fit(train)
            seconds = time.process_time() - start
            z = np.concatenate([encoder.transform(train), encoder.transform(test)])
            rows.append(
                {
                    "method": name,
                    "seed": seed,
                    "seconds": seconds,
                    **measured(z, vectors, male, rich),
                    "outside_densities": density_leakage(encoder, train, test, male[:ROWS], male[ROWS:]),
                    "audited": encoder.verdict_["leakage"].value,
                    "limit": encoder.verdict_["leakage"].limit,
                }
            )
            results = record("embeddings", rows)
    over = int((results.filter(like="outside").max(axis=1) > results.limit).sum())
    finish(
        {
            "a default fit takes under 60 seconds": results.seconds[results.method == "default"].max() < 60,
            f"no outside probe exceeds a limit ({over} fits do)": not over,
        }
    )


if __name__ == "__main__":
    main()
