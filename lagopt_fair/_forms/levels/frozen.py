"""Fitted models. One that saw the sealed rows voids the certificate, and no test could rule that out.

So a model is kept as it is only where the user states that it saw none of the rows, and is else fitted again.
"""

import dis
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from torch import nn

from ..._table.spelling import listed
from .own_inputs import AsTable

_PLAIN = (NoneType, str, bytes, int, float, np.generic)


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
    if (part := _fitted_part(clone(estimator))) is not None:
        raise ValueError(
            f"The estimator is or holds a {type(part).__name__}, which stays fitted in a clone. If that has "
            "seen any of these rows, the certificate would be false. Pass the bare model, to have it fitted "
            "again. Or, if no part of it has seen any of them, pass the whole in FittedOnOtherRows."
        )


def _fitted_part(estimator: Any) -> Any:
    waiting, visited = [estimator], {}  # It holds what it has seen, so that no id is used again.
    while waiting:
        part = waiting.pop()
        if id(part) not in visited:
            visited[id(part)] = part
            if _has_learned(part):
                return part
            waiting.extend(each for each in _parts(part) if not isinstance(each, _PLAIN))
    return None


def _has_learned(part: Any) -> bool:
    if isinstance(part, type | ModuleType):
        return False
    if isinstance(part, nn.Module):
        return bool(list(part.parameters()))
    if not hasattr(part, "get_params"):
        return callable(getattr(part, "predict", None))  # Such as a booster, which a clone copies whole.
    if isinstance(part, FrozenEstimator) or hasattr(part, "n_features_in_") or hasattr(part, "classes_"):
        return True
    # A vectoriser has neither of those, and nor may a transformer of the user's.
    return bool(_learned(part) and _learned(part) - _learned(clone(part)))


def _learned(part: Any) -> set[str]:
    return {name for name, each in _attributes(part).items() if name.endswith("_") and each is not None}


def _parts(part: Any) -> Iterable[Any]:
    """What it holds, and what its code refers to."""
    if isinstance(part, dict):
        return part.values()
    if isinstance(part, list | tuple | set | frozenset):
        return part
    if isinstance(part, ModuleType):
        return []
    if isinstance(part, type):
        return [each for kind in part.__mro__ if _is_users(kind) for each in vars(kind).values()]
    if isinstance(part, partial):
        return [part.func, part.args, part.keywords]
    if isinstance(part, property):
        return [part.fget]
    if isinstance(part, MethodType):
        return [part.__self__, part.__func__]
    if isinstance(part, FunctionType):
        return _used_by(part)
    if hasattr(part, "get_params"):
        return [part.get_params(deep=False), type(part)]
    if isinstance(part, SimpleNamespace) or _is_users(type(part)):
        return [_attributes(part), type(part)]
    if isinstance(part, staticmethod | classmethod):
        return [part.__func__]
    # A library's wrapper around a function, such as a cache.
    held = _attributes(part).values() if callable(part) else ()
    return [each for each in held if isinstance(each, FunctionType | MethodType)]


def _used_by(function: FunctionType) -> list[Any]:
    used: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            used.append(cell.cell_contents)
    codes = [function.__code__]
    for code in codes:  # With those of the lambdas and comprehensions within.
        codes.extend(each for each in code.co_consts if isinstance(each, CodeType))
        value = None
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
                value = vars(value).get(step.argval)
            elif step.opname != "EXTENDED_ARG":
                value = None
            # A library's functions hold no model of these rows, and would lead through all of its code.
            if not isinstance(value, FunctionType) or _is_users(value):
                used.append(value)
    return used


def _attributes(part: Any) -> dict[str, Any]:
    return dict(getattr(part, "__dict__", {}))


def _is_users(code: type | FunctionType) -> bool:
    """Whether it comes from a script or a notebook, and not from Python, this package or an installed one."""
    name = code.__module__ or ""
    if name.partition(".")[0] in {*sys.stdlib_module_names, "lagopt", "lagopt_fair"}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
