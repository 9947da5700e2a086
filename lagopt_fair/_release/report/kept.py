"""How much of each column z keeps: the share of its variance that a model of z alone explains on new rows.

The model is a ridge regression, and not the decoder. That sees u too, and not every fit has one.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.stats import rankdata
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_union
from sklearn.preprocessing import SplineTransformer, scale
from sklearn.utils import gen_batches

from ..._features.columns import Category, Flag
from ..._features.likelihood import standardised
from ..._features.reals import Real
from ..._features.schema import Place
from ..._features.task import Rows
from ..._table.chunks import Chunk
from ..fitted import Fitted

_MOST_ROWS, _MOST_FEATURES, _RIDGE = 10_000, 400, 0.1
_ROWS_AT_ONCE = 1_000
_WORDS = ((0.9, "nearly all"), (0.6, "most"), (0.25, "some"), (0.05, "little"), (0.0, "next to nothing"))


class Kept(NamedTuple):
    """`shares` is by column, from 0 to 1, and NaN for one that does not vary in the `rows` measured on."""

    shares: dict[str, float]
    rows: int

    def in_words(self, column: str) -> str:
        share = self.shares[column]
        if math.isnan(share):
            return "too few rows differ"
        return next(f"{word} ({share:.0%})" for least, word in _WORDS if round(share, 2) >= least)


def kept_by_z(fitted: Fitted, table: Chunk) -> Kept | None:
    """The model learns from rows that the encoder trained on, and is scored on the others."""
    if fitted.form.has_own_columns or fitted.training_rows is None:
        return None
    shuffled = np.random.default_rng(fitted.seed).permutation(len(table))
    trained = np.isin(shuffled, fitted.training_rows)
    learning, scoring = shuffled[trained][:_MOST_ROWS], shuffled[~trained][:_MOST_ROWS]
    chunk, split = table[np.concatenate([learning, scoring])], len(learning)
    rows = fitted.task.coded(chunk.frame, chunk.sensitive)
    z = scale(fitted.form.apply(chunk, rows).to_numpy(np.float64))
    features = _features(z, split, fitted.seed)
    features -= features[:split].mean(0)
    seen, unseen = np.split(features, [split])
    factor = cho_factor(seen.T @ seen + _RIDGE * np.eye(seen.shape[1]))
    reals = np.zeros((len(rows), 0)) if rows.reals is None else standardised(rows).numpy()
    shares = {}
    for place in fitted.task.schema.places():
        known, truth = np.split(_target(place, rows, reals).astype(np.float64), [split])
        error = np.square(truth - known.mean(0) - unseen @ cho_solve(factor, seen.T @ known)).mean(0).sum()
        varies = np.ptp(truth, axis=0).any()
        shares[place.column.name] = max(0.0, float(1 - error / truth.var(0).sum())) if varies else math.nan
    return Kept(shares, len(scoring))


def _features(z: NDArray[np.float64], split: int, seed: int) -> NDArray[np.float64]:
    """Gaussian kernels, and a broken line over each coordinate: a category is often a thin band in one."""
    count = min(_MOST_FEATURES, max(2, split // 20))
    kernels = Nystroem(gamma=1 / z.shape[1], n_components=count, random_state=seed)
    lines = SplineTransformer(n_knots=max(2, count // z.shape[1]), degree=1)
    union = make_union(kernels, lines).fit(z[:split])
    features = np.empty((len(z), union.transform(z[:1]).shape[1]))
    for rows in gen_batches(len(z), _ROWS_AT_ONCE):  # A transform makes several copies of its result.
        features[rows] = union.transform(z[rows])
    return features


def _target(place: Place, rows: Rows, reals: NDArray[np.floating]) -> NDArray[np.generic]:
    """A column as numbers: categories one-hot, and a number or date by its rank, with missing the lowest."""
    column, at, _ = place
    if isinstance(column, Real):
        return reals[:, at : at + column.size]
    if isinstance(column, Flag):
        return rows.flags[:, at, None].numpy()
    if isinstance(column, Category):
        return np.asarray(rows.categories[:, at, None].numpy() == np.arange(column.size))
    return np.asarray(rankdata(rows.bins[:, at].numpy()))[:, None]
