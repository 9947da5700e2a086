"""Noticing that an earlier step of a scikit-learn `Pipeline` has learned the labels of the sealed rows.

Its output is then better on those rows than on new ones, and a certificate would be about them alone. A
pipeline tells its steps nothing of one another, so it is found among the callers.
"""

import inspect
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags


def refuse_steps_that_learned_labels(estimator: BaseEstimator) -> None:
    for pipeline in _pipelines_being_run():
        for name, step in _steps_before(estimator, pipeline):
            for part in filter(_learns_labels, _parts(step)):
                raise ValueError(
                    f"The pipeline's step {name!r} ({type(part).__name__}) has learned from the labels of "
                    "all rows, so none is left for a certificate. With levels or a classifier, move the step "
                    "into estimator=. Or fit it on other rows, and wrap it in sklearn.frozen.FrozenEstimator."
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


def _parts(step: object) -> list[BaseEstimator]:
    """The step and the estimators inside it, but for those that are not fitted again."""
    if not isinstance(step, BaseEstimator) or isinstance(step, FrozenEstimator):
        return []
    params = step.get_params()
    frozen = tuple(f"{name}__" for name, part in params.items() if isinstance(part, FrozenEstimator))
    inner = [part for name, part in params.items() if not name.startswith(frozen)]
    return [
        step,
        *(it for it in inner if isinstance(it, BaseEstimator) and not isinstance(it, FrozenEstimator)),
    ]


def _learns_labels(part: BaseEstimator) -> bool:
    """The tags of `SelectKBest` do not say so, as its `score_func` need not read them."""
    is_wrapper = isinstance(part, Pipeline)  # It has the tags of its last step, which may be frozen.
    return not is_wrapper and (get_tags(part).target_tags.required or hasattr(part, "score_func"))
