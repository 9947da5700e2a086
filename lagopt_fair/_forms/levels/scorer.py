"""The models that score a row: for its label and, where the encoder does not see it, for its group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..._evidence.histograms import Array
from ..._features.task import Rows, content_of
from .folds import fold_of, learning_rows, row_hashes
from .rule import Scored
from .trees import Trees

# Two classes are scored by arcsin(sqrt(p)), which spreads out the rare ends. Decisions change at p = 1/2.
DECISION = np.pi / 4
_TIE_BREAK = 1e-7
_FEW_ROWS = 10_000


class Inputs(NamedTuple):
    """Rows as the models see them.

    Attributes:
        codes: Flags, categories and bins as numbers from 0, and last the group if it is seen.
        hashes: Of the codes without the group.
    """

    codes: Array
    is_category: Array
    hashes: Array
    group: Array | None

    @classmethod
    def of(cls, rows: Rows, *, sees_group: bool, seed: int) -> "Inputs":
        codes = content_of(rows, sees_group)
        widths = [rows.flags.shape[1], rows.categories.shape[1], rows.bins.shape[1], sees_group]
        codes = codes + np.repeat([0, 0, 1, 0], widths).astype(np.int16)  # A missing number has the bin -1.
        hashes = row_hashes(codes[:, : sum(widths[:3])], seed)
        group = rows.group.cpu().numpy() if sees_group else None
        return cls(codes, np.repeat([False, True, False, True], widths), hashes, group)


class Model(Protocol):
    def predict(self, codes: Array, n_classes: int) -> Array:
        """Rows by the classes' shares or, for a number, by the one mean."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """One model of the label for each fold, and as many of the cells if the group is not seen.

    Attributes:
        seed: Of the hash that gives a row its fold.
        n_classes: Of the label, and 1 for a number.
        cells: The groups, by the classes if a limit is conditional on the label and else by 1.
    """

    label_models: Sequence[Model]
    cell_models: Sequence[Model]
    seed: int
    n_classes: int
    cells: tuple[int, int]

    @classmethod
    def fit(
        cls,
        rows: Rows,
        target: Array,
        n_classes: int,
        *,
        sees_group: bool,
        is_conditional: bool,
        seed: int,
        on_fold: Callable[[], object],
    ) -> "Scorer":
        """`target` holds the classes, or numbers with a spread of about 1/4."""
        inputs = Inputs.of(rows, sees_group=sees_group, seed=seed)
        cells = len(rows.task.groups), n_classes if is_conditional else 1
        cell = rows.group.cpu().numpy() * cells[1] + (target if is_conditional else 0)
        label_models, cell_models = [], []
        # With few rows, each model should miss few of them.
        for learning in learning_rows(inputs.hashes, 10 if len(rows) < _FEW_ROWS else 5):
            label_models.append(
                Trees.fit(inputs.codes, inputs.is_category, target, learning, ~learning, seed)
            )
            if not sees_group:
                cell_models.append(
                    Trees.fit(inputs.codes, inputs.is_category, cell, learning, ~learning, seed)
                )
            on_fold()
        return cls(label_models, cell_models, seed, n_classes, cells)

    @property
    def sees_group(self) -> bool:
        return not self.cell_models

    def scored(self, rows: Rows) -> Scored:
        inputs = Inputs.of(rows, sees_group=self.sees_group, seed=self.seed)
        predicted = _by_fold(self.label_models, inputs, self.n_classes)
        if not np.isfinite(predicted).all():
            raise ValueError("The model of the label gives a score that is not finite.")
        score = np.arcsin(np.sqrt(predicted[:, 1:].clip(0, 1))) if self.n_classes == 2 else predicted
        # Trees give many rows one score, and a cut cannot part those.
        score = score + _TIE_BREAK * (inputs.hashes >> np.uint64(11))[:, None] / 2.0**53
        if self.sees_group:
            return Scored(score, inputs.group, predicted if self.cells[1] > 1 else np.ones((len(rows), 1)))
        cell_shares = _by_fold(self.cell_models, inputs, self.cells[0] * self.cells[1])
        return Scored(score, None, cell_shares.reshape(len(rows), *self.cells))


def _by_fold(models: Sequence[Model], inputs: Inputs, n_outputs: int) -> Array:
    fold, predicted = fold_of(inputs.hashes, len(models)), np.zeros((len(inputs.codes), n_outputs))
    for index in np.unique(fold):
        predicted[fold == index] = models[index].predict(inputs.codes[fold == index], n_outputs)
    return predicted
