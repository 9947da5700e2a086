"""Training on cross-fitted guesses of the label, in place of the label.

A network learns its training labels by heart. z would then predict better inside the release than on new
rows, and leak those labels. A row's guess comes from boosted trees that did not learn from that row.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._features.task import Rows, content_of
from ..._terms.encoded import Encoded
from ..._terms.objectives import LabelLoss
from ..folds import Folds, row_hashes
from ..trees import Trees

_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class GuessedRows(Rows):
    """`guess` is rows by the classes' probabilities."""

    guess: Tensor

    @classmethod
    def of(cls, rows: Rows, *, sees_group: bool, seed: int) -> Self:
        assert rows.label is not None
        label, codes = rows.label.cpu().numpy(), content_of(rows, sees_group)
        codes = codes - codes.min(0)  # The trees take numbers from 0.
        widths = [rows.flags.shape[1], rows.categories.shape[1], rows.bins.shape[1], sees_group]
        is_category = np.zeros(codes.shape[1], dtype=bool)
        is_category[: sum(widths)] = np.repeat([False, True, False, True], widths)
        n_classes = len(rows.task.needed_label("label").classes)
        # Where all rows are alike and fall into one fold, nothing but the classes' shares can be guessed.
        guess = np.tile(np.bincount(label, minlength=n_classes) / len(label), (len(label), 1))
        for learning in Folds.learn(row_hashes(codes, seed), rows.person.cpu().numpy(), _FOLDS)[1]:
            if learning.any() and not learning.all():
                trees = Trees.fit(codes, is_category, label, learning, ~learning, seed)
                guess[~learning] = trees.predict(codes[~learning], n_classes)
        return cls(**vars(rows), guess=torch.from_numpy(guess).float().to(rows.group.device))


class DistilledLabelLoss(LabelLoss):
    """The cross-entropy against the guesses on rows that have them, and against the label on all others."""

    def __init__(self, plain: LabelLoss) -> None:
        super().__init__(plain._given[0] if plain._given else plain.classifier)

    def __call__(self, output: Encoded, /) -> Tensor:
        if not isinstance(output.rows, GuessedRows):
            return super().__call__(output)
        return functional.cross_entropy(self.classifier(output.z), output.rows.guess)
