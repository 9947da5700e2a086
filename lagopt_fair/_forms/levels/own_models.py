"""Cross-fitting the user's estimator, of whichever kind it is."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..._evidence.histograms import Array
from ..._features.task import Rows
from ..._problem.config import is_scikit_learns
from .frozen import FittedOnOtherRows, columns_for, refuse_fitted_parts
from .own_estimator import FittedEstimator, Target, reads_tables
from .own_inputs import AsNumbers, AsTable, Features
from .own_network import TrainedNetwork

Reader = Callable[[Rows, pd.DataFrame], Features]

_ROWS_TRIED_ALONE, _GAPS_TRIED_ALONE = 8, 24


class Own(NamedTuple):
    """The user's estimator, and the table's own columns for the rows that it is to learn from."""

    estimator: Any
    frame: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Calibrated:
    """Margins turned into shares, by a logistic model of the margins of rows that were not learned from."""

    model: FittedEstimator
    link: Any

    def predict(self, features: Features, n_classes: int) -> Array:
        shares = np.zeros((len(features), n_classes))
        margins = self.model.predict(features, n_classes)[:, self.link.classes_]
        shares[:, self.link.classes_] = self.link.predict_proba(margins)
        return shares


def own_models(
    own: Own, rows: Rows, target: Target, folds: Iterable[Array], *, sees_group: bool, seed: int
) -> tuple[Reader, Sequence[Any]]:
    """How the rows are read, and a model for each fold's learning rows. A kept one serves all folds."""
    estimator, frame = own
    if is_scikit_learns(estimator) and is_regressor(estimator) != (target.n_classes == 1):
        raise ValueError(
            f"The label is taken as classes here, so the estimator must be a classifier, and not a "
            f"{type(estimator).__name__}."
        )
    reader = _reader(estimator, rows, frame, sees_group)
    features = reader(rows, frame)

    is_kept = isinstance(estimator, FittedOnOtherRows)
    models: list[Any] = [FittedEstimator.of(copy.deepcopy(estimator), target)] if is_kept else []
    unseen = []
    for learning in folds:
        unseen.append(~learning)
        if not is_scikit_learns(estimator):
            inputs = np.asarray(features)
            models.append(
                TrainedNetwork.fit(estimator, inputs, target.scaled, target.n_classes, learning, seed)
            )
        elif not is_kept:
            models.append(FittedEstimator.fit(estimator, features, target, learning, seed))
    _refuse_batch_effects(models[0], features, target.n_classes)
    if any(isinstance(model, FittedEstimator) and model.gives_margins for model in models):
        models = _calibrated(models, unseen, features, target)
    return reader, models


def _reader(estimator: Any, rows: Rows, frame: pd.DataFrame, sees_group: bool) -> Reader:
    if isinstance(estimator, FittedOnOtherRows):
        return columns_for(estimator, frame)
    if is_scikit_learns(estimator):
        refuse_fitted_parts(estimator)
        if reads_tables(estimator):
            return AsTable(list(frame.columns))
    return AsNumbers.learn(rows, frame, sees_group)


def _calibrated(
    models: Sequence[FittedEstimator], unseen: Sequence[Array], features: Features, target: Target
) -> list[Calibrated]:
    margins = np.zeros((len(features), target.n_classes))
    for fold, rows in enumerate(unseen):
        if rows.any():
            margins[rows] = models[fold % len(models)].predict(features[rows], target.n_classes)
    margins = margins[:, np.unique(target.codes)]  # A class that only sealed rows have must change nothing.
    link = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000)).fit(margins, target.codes)
    return [Calibrated(model, link) for model in models]


def _refuse_batch_effects(model: Any, features: Features, n_classes: int) -> None:
    """The certificate is for one fixed function of a row."""
    in_batch = np.arange(len(features)) < 256
    tried = np.linspace(0, in_batch.sum() - 1, _ROWS_TRIED_ALONE).astype(int)
    # Only a row with a gap shows that gaps are filled from the batch.
    gaps = np.asarray(pd.isna(features))
    some = [
        np.flatnonzero(column)[: max(1, _GAPS_TRIED_ALONE // gaps.any(0).sum())]
        for column in gaps.T
        if column.any()
    ]
    tried = np.unique(np.concatenate([tried, *some]))
    in_batch[tried] = True
    together = model.predict(features[in_batch], n_classes)[np.cumsum(in_batch)[tried] - 1]
    alone = np.vstack([model.predict(features[row : row + 1], n_classes) for row in tried])
    if not np.allclose(alone, together, rtol=1e-4, atol=1e-4, equal_nan=True):
        raise ValueError(
            "The estimator gives a row another score alone than among other rows, so no limit could be "
            "certified. It must predict without chance, and without statistics of the batch."
        )
