"""Noticing that an earlier step of a scikit-learn `Pipeline` has learned the labels of the sealed rows.

Its output is then better on those rows than on new ones, and a certificate would be about them alone. A
pipeline tells its steps nothing of one another, so it is found among the callers.
"""

import dis
import inspect
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags


def refuse_steps_that_learned_labels(estimator: BaseEstimator) -> None:
    for pipeline in _pipelines_being_run():
        for name, step in _steps_before(estimator, pipeline):
            for part in filter(_learns_labels, _parts(step)):
                if_unused = " If it has no use for y, do not read it or pass it on."
                raise ValueError(
                    f"The pipeline's step {name!r} ({type(part).__name__}) has learned from the labels of "
                    "all rows, so none is left for a certificate. With levels or a classifier, move the step "
                    "into estimator=. Or fit it on other rows, and wrap it in sklearn.frozen.FrozenEstimator."
                    + ("" if _declares_labels(part) else if_unused)
                )


def _pipelines_being_run() -> Iterator[Pipeline]:
    frame = inspect.currentframe()
    while frame is not None:
        in_pipeline = frame.f_globals.get("__name__", "").endswith(".pipeline")
        if in_pipeline and isinstance(caller := frame.f_locals.get("self"), Pipeline):
            yield caller
        frame = frame.f_back


def _steps_before(estimator: BaseEstimator, pipeline: Pipeline) -> list[tuple[str, Any]]:
    """It is known by its class, as a search or a cache fits a clone of it."""

    def lacks_it(named: tuple[str, Any]) -> bool:
        return not any(isinstance(part, type(estimator)) for part in _parts(named[1]))

    steps = list(takewhile(lacks_it, pipeline.steps))
    return steps if len(steps) < len(pipeline.steps) else []


def _parts(step: object) -> list[object]:
    """The step and the estimators inside it, but for those that are not fitted to the pipeline's label."""
    if isinstance(step, type | FrozenEstimator) or not hasattr(step, "fit") or _is_imputer(step):
        return []
    params = step.get_params() if isinstance(step, BaseEstimator) else {}
    # Nested parameters, named like "step__part", are reached by the recursion.
    return [step, *(part for name, it in params.items() if "__" not in name for part in _parts(it))]


def _is_imputer(step: object) -> bool:
    """The model inside an `IterativeImputer` learns other columns."""
    return type(step).__module__.startswith("sklearn.impute.")


def _learns_labels(part: Any) -> bool:
    is_wrapper = isinstance(part, Pipeline)  # It has the tags of its last step, which may be frozen.
    fits = part.fit, getattr(part, "fit_transform", None)
    return not is_wrapper and (_declares_labels(part) or any(map(_reads_y, fits)))


def _declares_labels(part: object) -> bool:
    """By its tags, or by a `score_func`: the tags of `SelectKBest` do not require y."""
    is_tagged = isinstance(part, BaseEstimator) and get_tags(part).target_tags.required
    return is_tagged or hasattr(part, "score_func")


def _reads_y(fit: Any) -> bool:
    """A user's own step seldom has tags. A library's has them, and often passes on a `y=None` unused."""
    if not inspect.isfunction(function := inspect.unwrap(getattr(fit, "__func__", fit))):
        return False
    y = next(iter(list(inspect.signature(function).parameters.values())[2:]), None)
    if y is None or y.kind != y.POSITIONAL_OR_KEYWORD:
        return False
    is_installed = {"site-packages", "dist-packages"} & set(Path(function.__code__.co_filename).parts)
    if is_installed and y.default is not y.empty:
        return False
    # From Python 3.13, one instruction may load two names.
    loaded = [each.argval for each in dis.get_instructions(function) if each.opname.startswith("LOAD")]
    return any(y.name == each or (isinstance(each, tuple) and y.name in each) for each in loaded)
