"""Boosted trees on coded columns: fitted by scikit-learn, and kept as plain arrays that can be stored."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from .._evidence.histograms import Array
from .._features.attribute import STEPS_BETWEEN_KNOTS
from .._features.reals import MISSING
from .._features.task import Rows, content_of

# So that a block stays in the processor's cache.
_BLOCK_ROWS = 8_192
_BLOCK_CELLS = 30_000  # rows times trees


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
        blocks = np.array_split(codes, 1 + len(codes) // _BLOCK_ROWS)
        sums: Array = np.concatenate([self._sums(block) for block in blocks]) + self.baseline
        if not len(self.classes):
            return sums
        shares = np.zeros((len(codes), n_classes))
        is_one_logit = len(self.classes) > len(self.baseline)
        shares[:, self.classes] = expit(np.c_[-sums, sums]) if is_one_logit else softmax(sums, axis=1)
        return shares

    def _sums(self, codes: Array) -> Array:
        leaves = self._leaves(codes).T
        firsts = np.arange(0, self.value.size, self.value.shape[1])
        blocks = np.array_split(leaves, min(len(leaves), 1 + leaves.size // _BLOCK_CELLS))
        values = (self.value.take(np.add(block, firsts, order="C")) for block in blocks)
        return np.concatenate([each.reshape(len(each), -1, len(self.baseline)).sum(1) for each in values])

    def _leaves(self, codes: Array) -> Array:
        """Trees by rows. Testing whole columns at every node is faster than following each row's path.

        From the bottom up, a node takes its right child's leaf if the row goes right, and else its left
        child's. Leaves are numbered from the left, so that is a maximum.
        """
        columns = np.stack(
            [each.take(column, mode="clip") for each, column in zip(self.ranks, codes.T, strict=True)]
        )
        n_trees, n_leaves = self.value.shape
        found = np.empty((n_trees, len(codes)), np.uint8)
        at_once = max(1, _BLOCK_ROWS // len(codes))
        for trees in (slice(start, start + at_once) for start in range(0, n_trees, at_once)):
            leaf = np.arange(n_leaves, dtype=np.uint8)[:, None, None]
            while width := len(leaf) // 2:
                nodes = slice(width - 1, 2 * width - 1), trees
                goes_right = columns[self.feature.T[nodes]] > self.threshold.T[nodes][..., None]
                leaf = np.maximum(leaf[::2], leaf[1::2] * goes_right.view(np.uint8))
            found[trees] = leaf[0]
        return found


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
