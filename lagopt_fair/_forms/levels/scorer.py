"""The models that score a row: for its label and, where the encoder does not see it, for its group."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from lagopt.threads import in_parallel

from ..._evidence.histograms import Array
from ..._features.task import Rows
from ..folds import Folds, row_hashes
from ..trees import Trees, codes_of
from .own_estimator import Target
from .own_inputs import Features, value_hashes
from .own_models import Own, Reader, own_models
from .rule import Scored

# Two classes are scored by arcsin(sqrt(p)), which spreads out the rare ends. Decisions change at p = 1/2.
DECISION = np.pi / 4
_TIE_BREAK = 1e-7
_WIDE_TIE_BREAK = 0.06  # Several times the smoothing under which the cuts are learned.
_FEW_ROWS = 10_000
_OWN_DECIMALS = 9


class Inputs(NamedTuple):
    """Rows as the models see them.

    Attributes:
        codes: Flags, categories and bins as numbers from 0, and last the group if it is seen.
        hashes: Of the codes without the group, or of the table's own columns if an estimator gets those.
    """

    codes: Array
    is_category: Array
    hashes: Array
    group: Array | None

    @classmethod
    def of(cls, rows: Rows, frame: pd.DataFrame | None, *, sees_group: bool, seed: int) -> "Inputs":
        codes, is_category = codes_of(rows, sees_group)
        without_group = codes[:, :-1] if sees_group else codes
        hashes = row_hashes(without_group, seed) if frame is None else value_hashes(frame, seed)
        return cls(codes, is_category, hashes, rows.group.cpu().numpy() if sees_group else None)


class Model(Protocol):
    def predict(self, features: Any, n_classes: int, /) -> Array:
        """Rows by the classes' shares or, for a number, by the one mean."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """One model of the label for each fold, and as many of the cells if the group is not seen.

    Attributes:
        seed: Of the hash that gives a row its fold.
        n_classes: Of the label, and 1 for a number.
        classes: Those that the score is about. One that only sealed rows have must not shape the encoder.
        cells: The groups, by the classes if a limit is conditional on the label and else by 1.
        reader: Makes the features of the label's models, if they are the user's and not trees.
        is_coarse: Whether many different rows get about one score, as from a single tree or a sure model.
    """

    label_models: Sequence[Model]
    cell_models: Sequence[Model]
    folds: Folds
    seed: int
    n_classes: int
    classes: Array
    cells: tuple[int, int]
    reader: Reader | None = None
    is_coarse: bool = False

    @classmethod
    def fit(
        cls,
        rows: Rows,
        target: Target,
        own: Own | None,
        *,
        sees_group: bool,
        is_conditional: bool,
        seed: int,
        on_fold: Callable[[], object],
    ) -> "Scorer":
        inputs = Inputs.of(rows, own.frame if own else None, sees_group=sees_group, seed=seed)
        cells = len(rows.task.groups), target.n_classes if is_conditional else 1
        cell = rows.group.cpu().numpy() * cells[1] + (target.codes if is_conditional else 0)
        # With few rows, each model should miss few of them.
        folds, learning_rows = Folds.learn(
            inputs.hashes, rows.person.numpy(), 10 if len(rows) < _FEW_ROWS else 5
        )

        if not all(learning.any() for learning in learning_rows):
            raise ValueError("Too few rows differ for each to be scored by a model of the others.")

        def counted() -> Iterator[Array]:
            for learning in learning_rows:
                yield learning
                on_fold()

        def trees(of: Array) -> list[Model]:
            def fitted(learning: Array) -> Model:
                model = Trees.fit(inputs.codes, inputs.is_category, of, learning, ~learning, seed)
                on_fold()
                return model

            return in_parallel(*(partial(fitted, each) for each in learning_rows))

        reader, label_models = (
            own_models(own, rows, target, counted(), sees_group=sees_group, seed=seed)
            if own
            else (None, trees(target.scaled))
        )
        classes = np.unique(target.codes)
        if target.n_classes == 1 or len(classes) == 1:
            classes = np.arange(target.n_classes)
        cell_models = [] if sees_group else trees(cell)
        scorer = cls(label_models, cell_models, folds, seed, target.n_classes, classes, cells, reader)
        if own is None or len(classes) > 2:
            return replace(scorer, is_coarse=len(classes) > 2)
        different = np.unique(inputs.hashes, return_index=True)[1]
        return replace(scorer, is_coarse=_is_coarse(scorer._predicted(rows, own.frame, inputs)[different]))

    @property
    def sees_group(self) -> bool:
        return not self.cell_models

    def scored(self, rows: Rows, frame: pd.DataFrame | None = None) -> Scored:
        """`frame` holds the rows' own columns, which only an estimator of the user's needs."""
        inputs = Inputs.of(rows, frame if self.reader else None, sees_group=self.sees_group, seed=self.seed)
        predicted = self._predicted(rows, frame, inputs)
        if not np.isfinite(predicted).all():
            raise ValueError("The model of the label gives a score that is not finite.")
        score = predicted[:, self.classes]
        if len(self.classes) == 2:
            score = np.arcsin(np.sqrt(score[:, 1:].clip(0, 1)))
        # Trees give many rows one score, and a cut cannot part those.
        score = score + _TIE_BREAK * _uniform(inputs.hashes)[:, None]
        if self.is_coarse:
            draws = [_uniform(row_hashes(inputs.hashes[:, None], each)) for each in range(score.shape[1])]
            score += _WIDE_TIE_BREAK * (np.column_stack(draws) - 0.5)
        if self.sees_group:
            return Scored(score, inputs.group, predicted if self.cells[1] > 1 else np.ones((len(rows), 1)))
        cell_shares = self._by_fold(
            self.cell_models, inputs.codes, inputs.hashes, self.cells[0] * self.cells[1]
        )
        return Scored(score, None, cell_shares.reshape(len(rows), *self.cells))

    def _predicted(self, rows: Rows, frame: pd.DataFrame | None, inputs: Inputs) -> Array:
        if self.reader is None:
            return self._by_fold(self.label_models, inputs.codes, inputs.hashes, self.n_classes)
        assert frame is not None
        predicted = self._by_fold(self.label_models, self.reader(rows, frame), inputs.hashes, self.n_classes)
        return predicted.round(_OWN_DECIMALS)  # The last digits depend on the size of the batch.

    def _by_fold(self, models: Sequence[Model], features: Features, hashes: Array, n_outputs: int) -> Array:
        fold, predicted = self.folds.of(hashes, len(models)), np.zeros((len(hashes), n_outputs))
        for index in np.unique(fold):
            predicted[fold == index] = models[index].predict(features[fold == index], n_outputs)
        return predicted


def _uniform(hashes: Array) -> Array:
    return (hashes >> np.uint64(11)) / 2.0**53


def _is_coarse(predicted: Array) -> bool:
    """Whether a fifth of the rows are in large ties."""
    ties = np.unique(predicted, axis=0, return_counts=True)[1]
    return bool(ties[ties >= max(5, len(predicted) / 200)].sum() > len(predicted) / 5)
