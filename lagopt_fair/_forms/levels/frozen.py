"""A fitted estimator that is used as it is. The certificate holds only if it never saw the sealed rows."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from ..._evidence.histograms import Array
from ..._table.spelling import listed
from ..._verdict import LimitWarning
from .own_estimator import FittedEstimator, Target
from .own_inputs import AsTable, Features

_TOO_GOOD = 3.0  # times less error than a model that has not seen the rows
_STANDARD_ERRORS, _STANDARD_ERRORS_TO_WARN = 4.0, 2.5
_STANDARD_ERRORS_BEYOND = 3.0
_MOST_GAINS = 2.0  # 1 / (4^a - 1) at a = 0.3, a slow learning curve
_CANNOT_FIT = (TypeError, ValueError, NotImplementedError)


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


def holds_frozen(part: Any) -> bool:
    """Whether it is a `FrozenEstimator`, or has one among its parameters at any depth."""
    if isinstance(part, FrozenEstimator):
        return True
    if _is_estimator(part):
        part = part.get_params(deep=False)
    if isinstance(part, dict):
        part = list(part.values())
    return isinstance(part, list | tuple) and any(holds_frozen(each) for each in part)


def frozen_model(
    frozen: Any, features: Features, target: Target, folds: Sequence[Array], seed: int
) -> FittedEstimator:
    """A copy, unless clones show that it has seen the rows. `folds` marks the rows of each fold.

    It has if it errs far less on them than a clone that has not seen them, and that clone errs as much less
    on the rows that it has seen; or if `_leads_beyond_more_rows`. A weaker likeness gets a warning, as a
    model of many more rows can show it too. One that overfits only a little passes.
    """
    model = FittedEstimator.of(copy.deepcopy(frozen), target)
    errors, learning = _errors(model, features, target), ~folds[0]

    def clone_errors(rows: Array) -> Array:
        return _errors(FittedEstimator.fit(_unfrozen(frozen), features, target, rows, seed), features, target)

    if learning.all():
        return model
    try:
        control = clone_errors(learning)
    except _CANNOT_FIT:
        return model  # There is nothing to compare it with.
    seen, unseen = control[learning], control[~learning]
    least_unseen = unseen.mean() - _STANDARD_ERRORS * _standard_error(unseen)
    knows_all = max(errors.mean(), seen.mean()) < min(unseen.mean() / _TOO_GOOD, least_unseen)
    if knows_all or _leads_beyond_more_rows(errors, clone_errors, np.any(folds[::2], axis=0), seed):
        raise ValueError(
            f"The frozen estimator seems to have been fitted on these rows, or on some of them: its error on "
            f"them is {errors.mean():.2g}, against {unseen.mean():.2g} for a clone that has not seen them. "
            "No limit could be certified for new rows. Give rows that it has not seen, or pass it without "
            "FrozenEstimator to have it fitted again."
        )
    lead, lag = unseen - errors[~learning], errors[learning] - seen
    if lead.mean() > max(2 * abs(lag.mean()), _STANDARD_ERRORS_TO_WARN * _standard_error(lead)):
        warnings.warn(
            "The frozen estimator predicts these rows about as well as a clone that was fitted on them, and "
            "better than one that was not. If it has seen them, the certificate does not hold.",
            LimitWarning,
            stacklevel=2,
        )
    return model


def _leads_beyond_more_rows(
    errors: Array, clone_errors: Callable[[Array], Array], half: Array, seed: int
) -> bool:
    """Whether its lead over clones is one that overfitting explains, and more training rows do not.

    Each half of the rows is scored by a clone of the other half, and by a clone of a quarter of that. If the
    excess error falls as n^-a, no number of rows gains more than 1 / (4^a - 1) times their difference.
    """
    quarter = np.random.default_rng(seed).random(len(half)) < 1 / 4
    try:
        first, second = clone_errors(half), clone_errors(~half)
        of_fewer = np.where(half, clone_errors(~half & quarter), clone_errors(half & quarter))
    except _CANNOT_FIT:
        return False
    seen, unseen = np.where(half, first, second), np.where(half, second, first)
    lead, gain = unseen - errors, of_fewer - unseen
    beyond = lead - _MOST_GAINS * gain * (gain.mean() > 0)
    is_significant = beyond.mean() > _STANDARD_ERRORS_BEYOND * _standard_error(beyond)
    return bool(is_significant and (unseen - seen).mean() > lead.mean() / 3)


def _unfrozen(part: Any) -> Any:
    """A clone keeps its frozen parts, and with them what they have seen."""
    if not holds_frozen(part):
        return part
    if isinstance(part, FrozenEstimator):
        return _unfrozen(part.estimator)
    if _is_estimator(part):
        return type(part)(**_unfrozen(part.get_params(deep=False)))
    if isinstance(part, dict):
        return {name: _unfrozen(each) for name, each in part.items()}
    return type(part)(_unfrozen(each) for each in part)


def _is_estimator(part: Any) -> bool:
    return hasattr(part, "get_params") and not isinstance(part, type)


def _standard_error(values: Array) -> float:
    return float(values.std() / np.sqrt(len(values)))


def _errors(model: FittedEstimator, features: Features, target: Target) -> Array:
    """Each row's squared error."""
    predicted = model.predict(features, target.n_classes)
    if model.gives_margins:
        predicted = np.eye(target.n_classes)[predicted.argmax(1)]
    truth = target.scaled[:, None] if target.n_classes == 1 else np.eye(target.n_classes)[target.codes]
    errors: Array = ((predicted - truth) ** 2).sum(1)
    return errors
