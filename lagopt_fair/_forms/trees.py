"""Boosted trees on coded columns: fitted by scikit-learn, and kept as plain arrays that can be stored."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from .._evidence.histograms import Array
from .._features.attribute import STEPS_BETWEEN_KNOTS
from .._features.reals import MISSING
from .._features.task import Rows, content_of

_BLOCK_CELLS = 100_000  # rows times trees, so that a block stays in the processor's cache
_MANY_ROWS = 6_000


def codes_of(rows: Rows, sees_group: bool) -> tuple[Array, Array]:
    """Flags, categories, bins, reals and any group as numbers from 0, and which of those are categories."""
    codes = content_of(rows, sees_group)
    widths = [
        rows.flags.shape[1],
        rows.categories.shape[1],
        rows.bins.shape[1],
        rows.task.schema.n_reals,
        int(sees_group),
    ]
    widths.append(codes.shape[1] - sum(widths))  # The place of a continuous sensitive column between knots.
    # A missing number has the bin -1.
    least = np.repeat([0, 0, -1, MISSING, 0, -STEPS_BETWEEN_KNOTS // 2], widths).astype(np.int16)
    return codes - least, np.repeat([False, True, False, False, True, False], widths)


@dataclass(frozen=True)
class Trees:
    """Complete binary trees of one depth. Node i has the children 2i + 1 and 2i + 2.

    Attributes:
        ranks: Columns by codes: the number that the trees see. It puts categories in the order of their
        targets. feature, threshold: Trees by inner nodes. A row goes right if its rank is above the
        threshold.
        value: Trees by leaves. Tree t adds to output t modulo the number of outputs.
        baseline: For each output.
        classes: The class of each share. It is empty for a regression.
    """

    ranks: Array
    feature: Array
    threshold: Array
    value: Array
    baseline: Array
    classes: Array

    @classmethod
    def fit(
        cls, codes: Array, is_category: Array, target: Array, fitting: Array, stopping: Array, seed: int
    ) -> "Trees":
        """Learn from the rows `fitting` until those of `stopping` gain no more. Floats are regressed."""
        is_regression = target.dtype.kind == "f"
        classes = np.zeros(0, dtype=np.int64) if is_regression else np.unique(target[fitting])
        ranks = _ranks(codes[fitting], is_category, target[fitting], int(codes.max()) + 1)
        if not is_regression:
            stopping = stopping & np.isin(target, classes)
        if len(classes) == 1 or not stopping.any():
            return cls._constant(ranks, target[fitting], classes)
        rows = int(fitting.sum())
        depth = int(np.clip(np.log2(rows) / 2 - 2, 2, 7))
        model = (HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier)(
            learning_rate=0.15,
            max_iter=400,
            max_depth=depth,
            min_samples_leaf=int(np.clip(rows // 60, 1, 10)),
            l2_regularization=2.0,
            max_features=0.5,
            early_stopping=True,
            n_iter_no_change=10,
            tol=1e-4,
            random_state=seed,
        )
        inputs = _ranked(ranks, codes)
        model.fit(inputs[fitting], target[fitting], X_val=inputs[stopping], y_val=target[stopping])
        best_rounds = model._predictors[: max(1, int(model.validation_score_.argmax()))]
        trees = [_complete(tree.nodes, depth) for round_ in best_rounds for tree in round_]
        feature, threshold, value = map(np.stack, zip(*trees, strict=True))
        return cls(ranks, feature, threshold, value, model._baseline_prediction.ravel(), classes)

    @classmethod
    def _constant(cls, ranks: Array, target: Array, classes: Array) -> "Trees":
        baseline = (
            np.log((target[:, None] == classes).mean(0)) if len(classes) else target.mean(keepdims=True)
        )
        no_nodes = np.zeros((len(baseline), 0), dtype=np.int16)
        return cls(ranks, no_nodes, no_nodes, np.zeros((len(baseline), 1)), baseline, classes)

    def predict(self, codes: Array, n_classes: int) -> Array:
        """Rows by the classes' shares or, for a regression, by the one mean."""
        n_blocks = min(len(codes), 1 + len(codes) * len(self.value) // _BLOCK_CELLS)
        leaves: Iterable[Array]
        if len(codes) < _MANY_ROWS:
            leaves = map(self._leaves_by_paths, np.array_split(_ranked(self.ranks, codes), n_blocks))
        else:
            leaves = np.array_split(self._leaves_by_columns(codes), n_blocks)
        sums: Array = np.concatenate([self._sums(block) for block in leaves]) + self.baseline
        if not len(self.classes):
            return sums
        shares = np.zeros((len(codes), n_classes))
        is_one_logit = len(self.classes) > len(self.baseline)
        shares[:, self.classes] = expit(np.c_[-sums, sums]) if is_one_logit else softmax(sums, axis=1)
        return shares

    def _sums(self, leaves: Array) -> Array:
        firsts = np.arange(0, self.value.size, self.value.shape[1])
        values = self.value.take(np.add(leaves, firsts, order="C"))
        sums: Array = values.reshape(len(leaves), -1, len(self.baseline)).sum(1)
        return sums

    def _leaves_by_paths(self, inputs: Array) -> Array:
        """Rows by trees."""
        n_trees, n_inner = self.feature.shape
        rows, trees = np.arange(len(inputs))[:, None] * inputs.shape[1], np.arange(n_trees)
        node = np.zeros((len(inputs), n_trees), dtype=np.intp)
        for _ in range(n_inner.bit_length()):
            at = node + trees * n_inner
            node += node + 1 + (inputs.take(rows + self.feature.take(at)) > self.threshold.take(at))
        leaves: Array = node - n_inner
        return leaves

    def _leaves_by_columns(self, codes: Array) -> Array:
        """The same, by testing a whole column at each split. That is faster for many rows."""
        columns = [ranks.take(each, mode="clip") for ranks, each in zip(self.ranks, codes.T, strict=True)]
        leaves = np.empty((len(self.value), len(codes)), np.uint8)
        for index, tree in enumerate(
            zip(self.feature.tolist(), self.threshold.tolist(), self.value.tolist(), strict=True)
        ):
            leaves[index] = _leaves(columns, *tree)
        return leaves.T


def _leaves(
    columns: list[Array], feature: list[int], threshold: list[int], value: list[float]
) -> Array | np.uint8:
    """Each row's leaf in one tree."""

    def below(node: int, first: int, count: int) -> Array | np.uint8:
        if value[first : first + count].count(value[first]) == count:  # An early leaf, repeated.
            return np.uint8(first)
        half, goes_right = count // 2, (columns[feature[node]] > threshold[node]).view(np.uint8)
        left, right = below(2 * node + 1, first, half), below(2 * node + 2, first + half, half)
        return left + (right - left) * goes_right

    return below(0, 0, len(value))


def _ranks(codes: Array, is_category: Array, target: Array, size: int) -> Array:
    """Categories are ordered along the direction in which their mean targets differ most."""
    ranks = np.tile(np.arange(size + 1, dtype=np.int16), (codes.shape[1], 1))
    targets = target[:, None] if target.dtype.kind == "f" else target[:, None] == np.unique(target)
    targets = targets - targets.mean(0)
    for column in np.flatnonzero(is_category):
        sums = np.stack([np.bincount(codes[:, column], each, size + 1) for each in targets.T], axis=1)
        rows = (
            np.bincount(codes[:, column], minlength=size + 1)[:, None] + 10.0
        )  # A rare one is near the mean.
        direction = np.linalg.svd(sums / np.sqrt(rows), full_matrices=False)[2][0]
        ranks[column] = np.unique(sums / rows @ direction, return_inverse=True)[1]
    return ranks


def _ranked(ranks: Array, codes: Array) -> Array:
    """A code above all of training's takes the last rank, which none of those has."""
    ranked: Array = ranks[np.arange(len(ranks)), codes.clip(max=ranks.shape[1] - 1)]
    return np.ascontiguousarray(ranked)


def _complete(nodes: Array, depth: int) -> tuple[Array, Array, Array]:
    """One of scikit-learn's trees, with each early leaf repeated down to `depth`."""
    level, inner = np.zeros(1, dtype=np.intp), []
    for _ in range(depth):
        inner.append(nodes[level])
        children = np.c_[inner[-1]["left"], inner[-1]["right"]]
        level = np.where(inner[-1]["is_leaf"][:, None], level[:, None], children).ravel()
    splits = np.concatenate(inner)
    threshold = np.floor(splits["num_threshold"].clip(-1, 2**14)).astype(np.int16)
    return splits["feature_idx"].astype(np.int16), threshold, nodes[level]["value"]
