"""A scikit-learn estimator of the user's as the model of the label."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline

from ..._evidence.histograms import Array
from ..._features.label import Label
from .own_inputs import Features

_FOR_NUMBERS_ALONE = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.PolynomialFeatures,
    PCA,
)


@dataclass(frozen=True)
class Target:
    """The label of the training rows.

    Attributes:
        codes: Each row's class, or its bin if the label is a number.
        values: What each code stands for, as y has it.
    """

    label: Label
    codes: Array
    values: Array

    @property
    def n_classes(self) -> int:
        return 1 if self.label.means else len(self.label.classes)

    @property
    def scale(self) -> tuple[float, float]:
        """Taken off a number, and divided into it, for a spread of 1/4."""
        numbers = self.values[self.codes]
        return float(numbers.mean()), float(4 * numbers.std()) or 1.0

    @property
    def scaled(self) -> Array:
        """The classes, or the numbers at that spread."""
        return (self.values[self.codes] - self.scale[0]) / self.scale[1] if self.label.means else self.codes


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """Its `predict` gives the scaled number, the classes' shares or, failing those, a margin for each.

    Attributes:
        classes: The label's code for each of the estimator's `classes_`, or None for a regressor.
    """

    estimator: Any
    classes: Array | None
    scale: tuple[float, float] = (0.0, 1.0)

    @classmethod
    def fit(
        cls, estimator: Any, features: Features, target: Target, learning: Array, seed: int
    ) -> "FittedEstimator":
        model = clone(estimator)
        params = model.get_params()
        unseeded = [
            name for name in params if name.split("__")[-1] == "random_state" and params[name] is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed))
        if target.n_classes > 1 and len(np.unique(target.codes[learning])) == 1:
            model = DummyClassifier()
        with _blaming(estimator):
            model.fit(features[learning], target.values[target.codes[learning]])
        return cls.of(model, target)

    @classmethod
    def of(cls, fitted: Any, target: Target) -> "FittedEstimator":
        if target.n_classes == 1:
            return cls(fitted, None, target.scale)
        try:
            return cls(fitted, target.label.encode(pd.Series(fitted.classes_, name="estimator.classes_")))
        except (AttributeError, ValueError) as error:
            found = getattr(fitted, "classes_", "none")
            raise ValueError(
                f"The estimator must be a classifier whose classes_ are among the label's, "
                f"{list(target.label.classes)}, but it has {found}. One in FittedOnOtherRows must be fitted."
            ) from error

    @property
    def gives_margins(self) -> bool:
        return self.classes is not None and not hasattr(self.estimator, "predict_proba")

    def predict(self, features: Features, n_classes: int) -> Array:
        with _blaming(self.estimator):
            found = np.asarray(self._outputs(features), dtype=np.float64).reshape(len(features), -1)
        if self.classes is None:
            return (found - self.scale[0]) / self.scale[1]
        if found.shape[1] < len(self.classes):
            found = np.hstack([-found, found])
        if found.shape[1] != len(self.classes):
            raise ValueError(
                f"The estimator must give one score for each of its {len(self.classes)} classes, and gives "
                f"{found.shape[1]}."
            )
        # A class that it never saw is the least likely.
        outputs = np.tile(found.min(1, keepdims=True) * self.gives_margins, n_classes)
        outputs[:, self.classes] = found
        return outputs

    def _outputs(self, features: Features) -> Any:
        model = self.estimator
        if self.classes is None:
            return model.predict(features)
        if hasattr(model, "predict_proba"):
            return model.predict_proba(features)
        if hasattr(model, "decision_function"):
            return model.decision_function(features)
        return np.asarray(model.predict(features)).reshape(-1, 1) == np.asarray(model.classes_)


def reads_tables(estimator: Any) -> bool:
    """Whether it is or holds a Pipeline that prepares the columns itself."""
    parts = [estimator, *estimator.get_params().values()]
    return any(isinstance(part, Pipeline) and not isinstance(part[0], _FOR_NUMBERS_ALONE) for part in parts)


@contextmanager
def _blaming(estimator: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise ValueError(
            f"The estimator, a {type(estimator).__name__}, failed: {error}\nIt gets no id, label or column "
            "that was left out, and the sensitive columns only with needs_sensitive=True."
        ) from error
