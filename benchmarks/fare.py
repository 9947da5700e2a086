"""FARE (Jovanović, Balunović, Dimitrov and Vechev, 2023) for two groups: z is the leaf of a small tree."""

import numpy as np
import pandas as pd
from scipy.stats import beta

# The paper's shares of a risk of 5%: for the groups' sizes, for the leaves together, and for their sum.
SIZES_RISK, LEAVES_RISK, SUM_RISK = 0.005, 0.04, 0.005
LEAST_LEAF = 100


def ranked(table):
    """Each column as whole numbers from 0, and whether its values have an order."""
    codes = [pd.factorize(column, sort=True, use_na_sentinel=False)[0] for _, column in table.items()]
    return np.column_stack(codes), (table.dtypes != "category").to_numpy()


def impurity(counts, gamma):
    """FairGini times the rows, less a constant, from the counts of rows, positives and the second group."""
    rows, positives, second = counts
    return ((1 - gamma) * positives * (rows - positives) - gamma * second * (rows - second)) / np.maximum(
        rows, 1
    )


def best_split(codes, is_ordered, y, group, gamma, sizes):
    best = (0.0, None, None)
    for at, column in enumerate(codes.T):
        counts = np.array([np.bincount(column, weight, sizes[at]) for weight in (np.ones(len(y)), y, group)])
        order = np.arange(sizes[at]) if is_ordered[at] else np.argsort(counts[1] / np.maximum(counts[0], 1))
        left, whole = counts[:, order].cumsum(1), counts.sum(1, keepdims=True)
        gain = impurity(whole, gamma) - impurity(left, gamma) - impurity(whole - left, gamma)
        gain[np.minimum(left[0], len(y) - left[0]) < LEAST_LEAF] = 0
        if gain.max() > best[0]:
            best = (gain.max(), at, order[: gain.argmax() + 1])
    return best


def trees(codes, is_ordered, y, group, train, gamma, most_leaves):
    """Every row's leaf, after each split of a tree that grows its best leaf first."""
    leaf, splits, changed = np.zeros(len(y), int), {}, [0]
    for new in range(1, most_leaves):
        for each in changed:
            rows = train[leaf[train] == each]
            splits[each] = best_split(codes[rows], is_ordered, y[rows], group[rows], gamma, codes.max(0) + 1)
        parent = max(splits, key=lambda each: splits[each][0])
        _, at, values = splits[parent]
        if at is None:
            return
        leaf = np.where((leaf == parent) & np.isin(codes[:, at], values), new, leaf)
        changed = [parent, new]
        yield leaf


def share_limits(hits, rows, risk):
    low = np.nan_to_num(beta.ppf(risk / 2, hits, rows - hits + 1), nan=0.0)
    return low, np.nan_to_num(beta.isf(risk / 2, hits + 1, rows - hits), nan=1.0)


def gap_bound(leaf, group, train, validation, last):
    """Bound any classifier's parity gap through the best balanced accuracy at guessing the group."""
    leaves = leaf.max() + 1
    low, high = share_limits(group[train].sum(), len(train), SIZES_RISK)
    counts = [np.bincount(leaf[validation], weight, leaves) for weight in (group[validation], None)]
    leaf_low, leaf_high = share_limits(*counts, LEAVES_RISK / leaves)
    accuracy = np.maximum(leaf_high / (2 * low), (1 - leaf_low) / (2 * (1 - high)))
    hoeffding = np.ptp(accuracy) * np.sqrt(-np.log(SUM_RISK) / (2 * len(last)))
    return 2 * (accuracy[leaf[last]].mean() + hoeffding) - 1


def fare(table, y, group, fitted, limit):
    """Decisions for all rows, learned from the first `fitted`: those of the best tree certified at `limit`.

    The choice among trees is not paid for in the bound, which flatters FARE. With none, z is one leaf.
    """
    train, validation, last = np.split(np.arange(fitted), [fitted * 6 // 10, fitted * 9 // 10])
    codes, is_ordered = ranked(table)
    candidates = [np.zeros(len(y), int)] + [
        leaf
        for gamma in (0.3, 0.5, 0.7, 0.8, 0.9, 0.95)
        for leaf in trees(codes, is_ordered, y, group, train, gamma, most_leaves=12)
        if gap_bound(leaf, group, train, validation, last) <= limit
    ]
    decisions = [(np.bincount(leaf[train], y[train] - 0.5) > 0)[leaf] for leaf in candidates]
    return max(decisions, key=lambda each: (each[validation] == y[validation]).mean())
