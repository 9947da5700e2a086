"""A fitted estimator that is used as it is. The certificate holds only if it never saw the sealed rows."""

import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..._evidence.histograms import Array
from ..._table.spelling import listed
from ..._verdict import LimitWarning
from .own_estimator import FittedEstimator, Target
from .own_inputs import AsTable, Features

_TOO_GOOD = 3.0  # times less error than a model that has not seen the rows
_STANDARD_ERRORS, _STANDARD_ERRORS_TO_WARN = 4.0, 2.5


def columns_for(frozen: Any, frame: pd.DataFrame) -> AsTable:
    """Those that it was fitted on, in their order."""
    if not hasattr(frozen, "feature_names_in_"):
        return AsTable(list(frame.columns), has_names=not hasattr(frozen, "n_features_in_"))
    names = list(frozen.feature_names_in_)
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(
            f"The frozen estimator was fitted with {listed(missing)}, which it cannot be given. It gets no "
            "id, label or column that was left out, and the sensitive columns only with needs_sensitive=True."
        )
    return AsTable(names)


def frozen_model(
    frozen: Any, features: Features, target: Target, learning: Array, seed: int
) -> FittedEstimator:
    """A copy, unless it knows the rows by heart.

    It does if it errs far less on them than a clone that has not seen them, and that clone errs as much less
    on the rows that it has seen. A weaker likeness to that pattern gets a warning, as a model
    of many more rows can show it too. One that overfits only a little passes.
    """
    model = FittedEstimator.of(copy.deepcopy(frozen), target)
    errors = _errors(model, features, target)
    if learning.all():
        return model
    try:
        refitted = FittedEstimator.fit(frozen.estimator, features, target, learning, seed)
    except (TypeError, ValueError, NotImplementedError):
        return model  # It cannot be fitted again, so there is nothing to compare it with.
    control = _errors(refitted, features, target)
    seen, unseen = control[learning], control[~learning]
    least_unseen = unseen.mean() - _STANDARD_ERRORS * unseen.std() / np.sqrt(len(unseen))
    worst_seen = max(errors.mean(), seen.mean())
    if worst_seen < min(unseen.mean() / _TOO_GOOD, least_unseen):
        raise ValueError(
            f"The frozen estimator seems to have been fitted on these rows: its error on them is "
            f"{errors.mean():.2g}, against {unseen.mean():.2g} for a clone that has not seen them. No limit "
            "could be certified for new rows. Give rows that it has not seen, or pass it without "
            "FrozenEstimator to have it fitted again."
        )
    lead, lag = unseen - errors[~learning], errors[learning] - seen
    if lead.mean() > max(2 * abs(lag.mean()), _STANDARD_ERRORS_TO_WARN * lead.std() / np.sqrt(len(lead))):
        warnings.warn(
            "The frozen estimator predicts these rows about as well as a clone that was fitted on them, and "
            "better than one that was not. If it has seen them, the certificate does not hold.",
            LimitWarning,
            stacklevel=2,
        )
    return model


def _errors(model: FittedEstimator, features: Features, target: Target) -> Array:
    """Each row's squared error."""
    predicted = model.predict(features, target.n_classes)
    if model.gives_margins:
        predicted = np.eye(target.n_classes)[predicted.argmax(1)]
    truth = target.scaled[:, None] if target.n_classes == 1 else np.eye(target.n_classes)[target.codes]
    errors: Array = ((predicted - truth) ** 2).sum(1)
    return errors
