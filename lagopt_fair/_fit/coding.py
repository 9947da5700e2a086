"""From the caller's table to coded rows and their split."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from .._features import Groups, Label, Schema
from .._model.task import Rows, Task
from .._terms.gaps import gaps_among, refuse_continuous
from . import inputs
from .split import FEWEST_PERSONS, Split, split_rows

if TYPE_CHECKING:
    from .._estimator import FairEncoder


def code_table(
    params: FairEncoder,
    frame: pd.DataFrame,
    y: Any,
    sensitive_features: Any,
    terms: Sequence[object],
    seed: int,
) -> tuple[Rows, Split]:
    """Code all rows, by what is learned from the training rows alone."""
    if len(frame) < FEWEST_PERSONS:
        raise ValueError(
            f"The table is too small (n_samples={len(frame)}, n_features={frame.shape[1]}). A fit needs "
            f"{FEWEST_PERSONS} or more rows, so that some can be held out to judge the limits."
        )
    sensitive = inputs.sensitive_columns(frame, params.sensitive, sensitive_features)
    groups = Groups.learn(sensitive, params.cuts, params.keep_missing, params.continuous)
    group = groups.encode(sensitive)
    labels = None if y is None else inputs.label_column(frame, y)
    label = classes = None
    if labels is not None:
        try:
            label = Label.learn(labels, params.positive)
            classes = label.encode(labels)
        except ValueError:
            # A Pipeline passes its target to every step, a continuous one too.
            if params.positive is not None or any(getattr(term, "needs_label", False) for term in terms):
                raise
    person, _ = pd.factorize(inputs.id_column(frame, params.id_column))
    gaps = gaps_among(terms)
    for gap in gaps:
        refuse_continuous(gap, groups)
    split = split_rows(group, person, bool(gaps), seed, merges_groups=any(gap.of for gap in gaps))
    features = inputs.feature_columns(frame, sensitive, params.id_column, labels)
    schema = Schema.learn(features.iloc[split.training], params.types)
    rows = Task(schema, groups, label).coded(features, sensitive, classes, person)
    rows.task.count(rows[torch.from_numpy(split.training)])
    return rows, split
