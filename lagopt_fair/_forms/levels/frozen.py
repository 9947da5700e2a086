"""Fitted models. One that saw the sealed rows voids the certificate, and no test could rule that out.

So a model is kept as it is only where the user states that it saw none of the rows, and is else fitted again.
"""

import inspect
from functools import partial
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from torch import nn

from ..._table.spelling import listed
from .own_inputs import AsTable


class FittedOnOtherRows(FrozenEstimator):  # type: ignore[misc]
    """A fitted model to use as it is, with your statement that it has seen none of the rows given to `fit`.

    Nothing can check that. If those rows, or other rows of their persons, had a part in training, tuning or
    choosing the model, the certificate is false. If in doubt, pass the bare model to have it fitted again.

    Args:
        estimator: A fitted scikit-learn estimator. It gets the columns that it was fitted on.
    """


def columns_for(frozen: FittedOnOtherRows, frame: pd.DataFrame) -> AsTable:
    """Those that it was fitted on, in their order."""
    if not hasattr(frozen, "feature_names_in_"):
        return AsTable(list(frame.columns), has_names=not hasattr(frozen, "n_features_in_"))
    names = list(frozen.feature_names_in_)
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(
            f"The estimator was fitted with {listed(missing)}, which it cannot be given. It gets no id, "
            "label or column that was left out, and the sensitive columns only with needs_sensitive=True."
        )
    return AsTable(names)


def refuse_fitted_parts(estimator: Any) -> None:
    """Cross-fitting starts from a clone, which must have forgotten all rows."""
    if (part := _fitted_part(clone(estimator), set())) is not None:
        raise ValueError(
            f"The estimator is or holds a {type(part).__name__}, which stays fitted in a clone. If that has "
            "seen any of these rows, the certificate would be false. Pass the bare model, to have it fitted "
            "again. Or, if no part of it has seen any of them, pass the whole in FittedOnOtherRows."
        )


def _fitted_part(part: Any, visited: set[int]) -> Any:
    if id(part) in visited or isinstance(part, type) or inspect.ismodule(part):
        return None
    if isinstance(part, FrozenEstimator) or _has_learned(part):
        return part
    found = (_fitted_part(each, visited | {id(part)}) for each in _parts(part))
    return next((each for each in found if each is not None), None)


def _has_learned(part: Any) -> bool:
    if isinstance(part, nn.Module):
        return bool(list(part.parameters()))
    if hasattr(part, "get_params"):
        return hasattr(part, "n_features_in_") or hasattr(part, "classes_")
    return callable(getattr(part, "predict", None))  # Such as a booster, which a clone copies whole.


def _parts(part: Any) -> list[Any]:
    if hasattr(part, "get_params"):
        return list(part.get_params(deep=False).values())
    if isinstance(part, partial):
        return [part.func, part.args, part.keywords]
    if inspect.ismethod(part):
        return [part.__self__]
    if inspect.isfunction(part):
        used = inspect.getclosurevars(part)
        values = (*used.nonlocals.values(), *used.globals.values(), *(part.__defaults__ or ()))
        return [each for each in values if not inspect.isfunction(each)]
    if isinstance(part, dict):
        return list(part.values())
    return list(part) if isinstance(part, list | tuple) else []
