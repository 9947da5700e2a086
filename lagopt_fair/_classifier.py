"""`FairClassifier`: decisions whose limits are certified."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ._estimator import FairEstimator
from ._fit import fit_one
from ._forms.levels.fitting import classes_of
from ._forms.levels.form import LevelsForm
from ._problem.coding import CodedTable
from ._problem.config import Config
from ._problem.terms import Limits
from ._release import storage
from ._release.encoding import released
from ._release.fitted import Fitted
from ._release.judging.judge import on_every_row
from ._release.partitions import lazy_z
from ._release.predictions import COLUMN
from ._table.alignment import aligned
from ._table.chunks import Chunk, Chunks
from ._table.dask_frames import is_dask_frame
from ._table.sample import TableSample
from ._verdict import LimitNotMetError, Verdict, carries_nothing, looser_limits

DEFAULT_LIMITS = {"parity_gap": 0.1}


class FairClassifier(ClassifierMixin, FairEstimator):  # type: ignore[misc]
    """A deterministic classifier, with certified limits on how its decisions differ between groups.

    Args:
        sensitive: The sensitive columns of X. Several mean their intersections. Or pass `sensitive_features`
            to `fit`, as in fairlearn.
        limits: Gaps, ratios and leakages by name, with their limits. By default `{"parity_gap": 0.1}`.
        estimator: The model of the label in place of boosted trees: a scikit-learn classifier, a torch
            module, or a function `(n_inputs, n_outputs)` that makes one. It is cloned and cross-fitted.
            Only a model in `FittedOnOtherRows` is used as it is.
        needs_sensitive: If true, the decisions may depend on the group, so `predict` asks for it.
        small_groups: What becomes of groups too small to certify: "refuse", "pool" them as one, or "measure"
            them and certify the others.
        confidence: With which all limits hold together.
        id_column: Tells persons apart. A person's rows stay on one side of every split.
        types: Column types that replace the guessed ones.
        cuts: Edges at which a sensitive column of numbers is cut, such as `{"age": [25]}`.
        keep_missing: Whether rows with no sensitive value are a group, and not an error.
        positive: The label's positive class. By default 1, true or yes, or else the rarest.
        on_unmet: Whether a limit that is not met raises `LimitNotMetError` or only warns.
        progress: Whether to show a progress bar. By default only on a terminal.
        random_state: Fixes the split and the models.

    Attributes:
        verdict_: A `Verdict` for each limit.
        classes_: The values of y, sorted.
        columns_: How each column was typed and treated.
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__predict: ClassVar = {"sensitive_features": True}
    __metadata_request__predict_proba: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        sensitive: str | Sequence[str] | None = None,
        limits: Limits | None = None,
        *,
        estimator: Any = None,
        needs_sensitive: bool = False,
        small_groups: Literal["refuse", "pool", "measure"] = "refuse",
        confidence: float = 0.95,
        id_column: str | None = None,
        types: Mapping[str, str] | None = None,
        cuts: Mapping[str, Sequence[float]] | None = None,
        keep_missing: bool = False,
        positive: object = None,
        on_unmet: Literal["raise", "warn"] = "raise",
        progress: bool | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.sensitive = sensitive
        self.limits = limits
        self.estimator = estimator
        self.needs_sensitive = needs_sensitive
        self.small_groups = small_groups
        self.confidence = confidence
        self.id_column = id_column
        self.types = types
        self.cuts = cuts
        self.keep_missing = keep_missing
        self.positive = positive
        self.on_unmet = on_unmet
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None) -> Self:
        """Train, and certify every limit. X may be a `Table` on disk, and `y` then names a column of it.

        Raises:
            LimitNotMetError: Unless `on_unmet="warn"`. A classifier that decides alike for all rows does not
                count as meeting its limits.
            ValueError: For bad input, and for groups too small for a limit.
        """
        self._begin_fit()
        if y is None and not isinstance(X, TableSample):
            raise ValueError("A classifier requires y to be passed, but the target y is None.")
        if getattr(y, "shape", ())[1:] == (1,):
            column_or_1d(y, warn=True)
        spec, table = self._problem(X, y, sensitive_features)
        fitted = _unmet_if_constant(_unmet_if_over_by_row(fit_one(spec, table), table))
        if miss := self._miss(fitted.verdict):
            self._raise_or_warn(miss)
        is_numpy_text = isinstance(y, np.ndarray) and y.dtype.kind in "USO"
        return self._deciding(
            fitted, table.label_values.astype(y.dtype) if is_numpy_text else table.label_values
        )

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Each row's class. It follows from the row's content alone. A Dask DataFrame gives a lazy Series."""
        if is_dask_frame(X):
            decisions = self.classes_[self._shares_by_level().argmax(1)]
            return self._lazily(X, sensitive_features, pd.Series(decisions, name=COLUMN))
        table = self._to_release(X, sensitive_features, with_ids=False)
        return np.concatenate([decided for _, decided in self._decisions(table)])

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """The shares of `classes_` among the training rows at a row's level.

        There are no more levels than classes. A finer score would tell of the group beyond the limits.

        A Dask DataFrame gives a lazy one, with a column for each class.
        """
        if is_dask_frame(X):
            shares = pd.DataFrame(self._shares_by_level(), columns=self.classes_)
            return self._lazily(X, sensitive_features, shares)
        table = self._to_release(X, sensitive_features, with_ids=False)
        return np.concatenate([shares for _, shares in self._shares(table)])

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """The accuracy."""
        predicted = self.predict(X, sensitive_features=sensitive_features)
        y, sample_weight = aligned("X", X, y=y, sample_weight=sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted classifier, with no pickle. That cannot be done with an estimator of your own."""
        check_is_fitted(self)
        storage.save(path, storage.Contents(self.fitted_, self.get_params(deep=False), self.label_values_))

    @classmethod
    def load(cls, path: str | PathLike[str], **params: Any) -> Self:
        """Open a saved classifier. `params` replace the stored ones."""
        stored = storage.load(path, params, "classifier")
        assert stored.classes is not None
        return cls(**stored.params)._deciding(stored.fitted, stored.classes)

    def _config(self) -> Config:
        limits = DEFAULT_LIMITS if self.limits is None else self.limits
        return replace(super()._config(), limits=limits, objective="label", decides=True)

    def _miss(self, verdict: Mapping[str, Verdict]) -> LimitNotMetError | None:
        if carries_nothing(verdict):
            return UselessClassifierError(verdict)
        if any(each.kind == "measured" and not each.met for each in verdict.values()):
            return OverByRowError(verdict)
        return super()._miss(verdict)

    def _deciding(self, fitted: Fitted, label_values: NDArray[Any]) -> Self:
        self.label_values_ = label_values  # In the order of the fit's own codes.
        self.classes_ = label_values[_sorting(label_values)]
        return self._holding(fitted)

    def _shares_by_level(self) -> NDArray[np.float64]:
        return _class_shares(self.fitted_)[:, _sorting(self.label_values_)]

    def _lazily(self, X: Any, sensitive_features: Any, by_level: "pd.DataFrame | pd.Series[Any]") -> Any:
        table = self._partitions(X, sensitive_features, with_ids=False)
        return lazy_z(self.fitted_, table, partial(_at_levels, by_level))

    def _shares(self, table: Chunks | TableSample) -> Iterator[tuple[Chunk, NDArray[np.float64]]]:
        by_level = self._shares_by_level()
        for chunk, _, z in released(self.fitted_, table):
            yield chunk, by_level[z.to_numpy(np.int64)[:, 0]]

    def _decisions(self, table: Chunks | TableSample) -> Iterator[tuple[Chunk, NDArray[Any]]]:
        for chunk, shares in self._shares(table):
            yield chunk, self.classes_[shares.argmax(1)]


class UselessClassifierError(LimitNotMetError):
    """The limits are kept only by decisions that are all alike, or no better than chance."""

    def __str__(self) -> str:
        looser = looser_limits(self.verdict)
        advice = (
            f"These rows could support about {looser}."
            if looser
            else "Loosen a limit, or give more rows or columns that tell more. If one class is the likeliest "
            "for nearly all rows, rank them instead, by a release of levels with the objective 'label'."
        )
        return f"Only a classifier that is constant, or next to useless, keeps the limits. {advice}"


class OverByRowError(LimitNotMetError):
    """A limit holds for one row a person, and is broken when every row is counted."""

    def __str__(self) -> str:
        missed = "; ".join(
            f"{name} is {each.value:.3g}, and must be {each.sense} {each.limit:g}"
            for name, each in self.verdict.items()
            if not each.met
        )
        return (
            f"The limits hold for one random row a person, but not when every row is counted: {missed}. "
            "People with many rows differ from the others. Decide on one row a person, or fit a classifier "
            "for each kind of person."
        )


def _at_levels(by_level: "pd.DataFrame | pd.Series[Any]", z: pd.DataFrame) -> Any:
    return by_level.iloc[z.to_numpy(np.int64)[:, 0]]


def _class_shares(fitted: Fitted) -> NDArray[np.float64]:
    assert isinstance(fitted.form, LevelsForm)
    return fitted.form.class_shares


def _unmet_if_over_by_row(fitted: Fitted, table: CodedTable) -> Fitted:
    """A certificate counts each person once, but every row gets a decision, and no file check sees those."""
    form, rows = fitted.form, table.rows
    if table.n_persons == len(rows):
        return fitted
    assert isinstance(form, LevelsForm)
    known = {"person": rows.person.numpy(), "group": rows.group.numpy(), "label": classes_of(rows)}
    levels = form.rule.levels(form.scorer.scored(rows, table.frame))
    verdict = dict(fitted.verdict)
    for each in on_every_row(fitted, pd.DataFrame(known).assign(z0=levels)):
        if each.over:
            interval = (each.at_best, 1.0) if each.sense == "<=" else (0.0, each.at_best)
            verdict[each.name] = replace(
                verdict[each.name],
                value=each.value,
                estimate=each.value,
                interval=interval,
                met=False,
                kind="measured",
            )
    return replace(fitted, verdict=verdict)


def _unmet_if_constant(fitted: Fitted) -> Fitted:
    """Levels may differ, and yet have the same likeliest class. A tie decides nothing."""
    shares = _class_shares(fitted)
    if not (shares == shares.max(1, keepdims=True)).all(0).any():
        return fitted
    verdict = {name: replace(each, met=False, carries_nothing=True) for name, each in fitted.verdict.items()}
    return replace(fitted, verdict=verdict)


def _sorting(values: NDArray[Any]) -> NDArray[np.intp]:
    try:
        return np.argsort(values)
    except TypeError:  # Numbers among text.
        return np.argsort(values.astype(str))
