"""How each peer is fitted. A maker takes a table, a seed and a setting, and gives something to transform."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from concept_erasure import LeaceEraser
from fairlearn.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from sklearn.decomposition import PCA

from lagopt_fair import FairEncoder, methods


def columns(table):
    return table.drop(columns=["sex", "income"]).to_numpy(float)


def male(table):
    return (table.sex == "Male").to_numpy()


def plain(train, seed, components=None):
    """The 102 columns, or their first principal components."""
    if components is None:
        return SimpleNamespace(transform=columns)
    pca = PCA(components, random_state=seed).fit(columns(train))
    return SimpleNamespace(transform=lambda table: pca.transform(columns(table)))


def correlation_remover(train, seed, components=None):
    features = plain(train, seed, components).transform

    def with_sex(table):
        return np.column_stack([male(table), features(table)])

    remover = CorrelationRemover(sensitive_feature_ids=[0]).fit(with_sex(train))
    return SimpleNamespace(transform=lambda table: remover.transform(with_sex(table)))


def leace(train, seed, components=None):
    features = plain(train, seed, components).transform
    eraser = LeaceEraser.fit(torch.tensor(features(train)), torch.tensor(male(train)).double())
    # Unrounded, a constant column would hold the sex in its last bits, which is no fault of the method.
    return SimpleNamespace(transform=lambda table: eraser(torch.tensor(features(table))).numpy().round(10))


def prototype_learner(train, seed, prototypes, fairness_weight):
    """Its gradients are finite differences, so it gets 10 principal components of 2,000 rows."""
    features, rows = plain(train, seed, 10).transform, train.sample(2_000, random_state=seed)
    learner = PrototypeRepresentationLearner(
        prototypes, reconstruct_weight=0.01, fairness_weight=fairness_weight, random_state=seed, max_iter=60
    ).fit(features(rows), rows.income == ">50K", sensitive_features=male(rows))
    return SimpleNamespace(transform=lambda table: learner.transform(features(table)))


def earlier(make, train, seed, dimensions, lambda2, label=None):
    """On the label alone, as FairEncoder is; or, given a weight `label`, on that beside L_r."""
    method = make(lambda2, objective="label" if label is None else {"reconstruction": 1, "label": label})
    return method.fit(
        train.drop(columns="income"),
        train.income,
        sensitive="sex",
        n_components=dimensions,
        random_state=seed,
    )


def fair_encoder(train, seed, objective, **limits):
    encoder = FairEncoder(["sex"], limits, objective=objective, form="gaussian", random_state=seed)
    return encoder.fit(train.drop(columns="income"), train.income if objective == "label" else None)


def grid(names, *values):
    return [dict(zip(names.split(), each, strict=True)) for each in values]


# By name: the maker, and the settings to choose from.
NO_LABEL = {
    "raw table": (plain, [{}]),
    "PCA": (plain, [{"components": 10}]),
    "CorrelationRemover": (correlation_remover, [{}]),
    "PCA, CorrelationRemover": (correlation_remover, [{"components": 10}]),
    "LEACE": (leace, [{}]),
    "PCA, LEACE": (leace, [{"components": 10}]),
    "FairEncoder, leakage 0.1": (
        partial(fair_encoder, objective="reconstruction"),
        [{"rate": 10, "leakage": 0.1}],
    ),
}
WITH_LABEL = {
    "PrototypeRepresentationLearner": (
        prototype_learner,
        grid("prototypes fairness_weight", (5, 10), (5, 1), (2, 10)),
    ),
    "Zemel": (partial(earlier, methods.zemel), grid("dimensions lambda2", (10, 0.15), (10, 0.3), (2, 0.15))),
    "Edwards and Storkey": (
        partial(earlier, methods.edwards_storkey),
        grid("dimensions lambda2", (1, 3), (1, 10), (10, 3)),
    ),
    "LAFTR": (partial(earlier, methods.laftr), grid("dimensions lambda2", (1, 0.3), (1, 1), (8, 1))),
    "VFAE": (
        partial(earlier, methods.vfae),
        grid("dimensions lambda2 label", (1, 1_000, 100), (2, 3_000, 100), (10, 3_000, 100)),
    ),
    "FairEncoder, gap 0.10": (partial(fair_encoder, objective="label"), [{"parity_gap": 0.1}]),
    "FairEncoder, gap 0.20": (partial(fair_encoder, objective="label"), [{"parity_gap": 0.2}]),
}
SEEDLESS = {name for name, (make, _) in NO_LABEL.items() if make in (plain, correlation_remover, leace)}
