"""Training on cross-fitted guesses of the label, in place of the label.

A network learns its training labels by heart. z would then predict better inside the release than on new
rows, and leak those labels. A row's guess comes from boosted trees that did not learn from that row.
"""

from functools import partial

import numpy as np
import torch

from lagopt.threads import in_parallel

from ..._evidence.histograms import Array
from ..._features.task import Rows
from ..._terms.encoded import GuessedRows
from ..folds import Folds, row_hashes
from ..trees import Trees, codes_of

_FOLDS = 5


def with_guesses(rows: Rows, *, sees_group: bool, seed: int) -> GuessedRows:
    assert rows.label is not None
    label, (codes, is_category) = rows.label.cpu().numpy(), codes_of(rows, sees_group)
    n_classes = len(rows.task.needed_label("label").classes)
    # Where all rows are alike and fall into one fold, nothing but the classes' shares can be guessed.
    guess = np.tile(np.bincount(label, minlength=n_classes) / len(label), (len(label), 1))

    def fill(learning: Array) -> None:
        trees = Trees.fit(codes, is_category, label, learning, ~learning, seed)
        guess[~learning] = trees.predict(codes[~learning], n_classes)

    folds = Folds.learn(row_hashes(codes, seed), rows.person.cpu().numpy(), _FOLDS)[1]
    in_parallel(*(partial(fill, each) for each in folds if each.any() and not each.all()))
    return GuessedRows(**vars(rows), guess=torch.from_numpy(guess).float().to(rows.group.device))
