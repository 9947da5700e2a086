"""Other ways to take the groups out of a table. Each learns from the first table, and gives both."""

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from fairlearn.preprocessing import CorrelationRemover
from sklearn.preprocessing import StandardScaler

from .table_tasks import one_hot

_RANKS = np.linspace(0, 1, 1_001)


def quantile_repair(train, test, sensitive):
    """Feldman et al. (2015), at full repair: each column apart, to the median of the groups' quantiles.

    They leave categories alone. Here each group's are brought to the overall shares, by the least change.
    """
    generator, repaired = np.random.default_rng(0), []
    for table in (train, test):
        columns = {}
        for name in train.columns.drop(sensitive):
            repair = _to_median if pd.api.types.is_numeric_dtype(train[name]) else _to_shares
            known = train[name].groupby(train[sensitive])
            columns[name] = (
                table[name].groupby(table[sensitive], group_keys=False).apply(repair, known, generator)
            )
        repaired.append(pd.DataFrame(columns).loc[table.index])
    return repaired


def _to_median(cells, known, generator):
    own = np.sort(known.get_group(cells.name).dropna())
    low, high = (np.searchsorted(own, cells, side) for side in ("left", "right"))
    ranks = generator.uniform(low, high) / len(own)  # Ties are broken at random, or a heap would stay whole.
    median = np.median([each.quantile(_RANKS, interpolation="nearest") for _, each in known], axis=0)
    return pd.Series(median[(ranks * (len(_RANKS) - 1)).round().astype(int)], cells.index).where(
        cells.notna()
    )


def _to_shares(cells, known, generator):
    cells, new = cells.fillna(""), known.obj.fillna("").value_counts(normalize=True)
    old = known.get_group(cells.name).fillna("").value_counts(normalize=True)
    old = old.reindex(new.index, fill_value=0.0)
    moves = generator.random(len(cells)) > cells.map(new / old).fillna(1.0)
    lacking = (new - old).clip(lower=0) + 1e-12
    return cells.mask(moves, generator.choice(new.index, len(cells), p=lacking / lacking.sum()))


def _numbers(train, test, sensitive):
    x = one_hot(train.drop(columns=sensitive), test.drop(columns=sensitive), StandardScaler())
    groups = np.unique(train[sensitive])
    return x, [(table[sensitive].to_numpy()[:, None] == groups).astype(float) for table in (train, test)]


def leace(train, test, sensitive):
    """Belrose et al. (2023)."""
    x, member = _numbers(train, test, sensitive)
    eraser = LeaceEraser.fit(torch.from_numpy(x[0]), torch.from_numpy(member[0]))
    return [pd.DataFrame(eraser(torch.from_numpy(each)).numpy()) for each in x]


def correlation_remover(train, test, sensitive):
    x, member = _numbers(train, test, sensitive)
    both = [np.hstack([groups[:, 1:], each]) for groups, each in zip(member, x, strict=True)]
    remover = CorrelationRemover(sensitive_feature_ids=list(range(member[0].shape[1] - 1))).fit(both[0])
    return [pd.DataFrame(remover.transform(each)) for each in both]
