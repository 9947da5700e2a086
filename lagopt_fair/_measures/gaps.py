"""`group_gaps`: how differently the groups fare under decisions that were already made."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._evidence.downstream import Gaps, gaps_of
from .._features.label import Label
from .._table.alignment import aligned
from .._table.roles import label_column, sensitive_columns


def group_gaps(decisions: Any, sensitive_features: Any, y: Any = None, *, positive: object = None) -> Gaps:
    """The gaps of parity, odds and opportunity, and the parity ratio, each for the groups furthest apart.

    These are the rows' own rates, with no allowance for chance: small groups show a gap where there is none.

    Args:
        decisions: A class for each row, and not a score.
        sensitive_features: One column or several, which mean their intersections.
        y: The true classes. Without them, all but `parity` and `parity_ratio` are NaN.
        positive: The class of y that `opportunity` is about. By default 1, true or yes, or else the rarest.

    >>> group_gaps([1, 1, 1, 0, 1, 0, 0, 0], list("aaaabbbb"), y=[1, 1, 0, 0, 1, 1, 0, 0])
    Gaps(parity=0.5, odds=0.5, odds_sum=1.0, opportunity=0.5, parity_ratio=0.3333333333333333)
    """
    sensitive_features, y = aligned("decisions", decisions, sensitive_features=sensitive_features, y=y)
    values = np.asarray(decisions)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"decisions must be one column with some rows, not of shape {values.shape}.")
    table = pd.DataFrame({"decisions": values})
    decision = _numbered(table, "decisions")
    values = table["decisions"].infer_objects().to_numpy()
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise ValueError("decisions holds scores, and a gap counts classes. Pass scores > threshold.")
    if sensitive_features is None:
        raise ValueError("sensitive_features must give each row's group.")
    group = _numbered(sensitive_columns(table, None, sensitive_features), "sensitive_features")
    if not group.any():
        raise ValueError("sensitive_features holds only one group, and a gap compares two or more.")
    if y is None:
        return gaps_of(decision, group)
    labels = label_column(table, y)
    label = Label.learn(labels, positive)
    return gaps_of(decision, group, torch.as_tensor(label.encode(labels)), label.positive)


def _numbered(columns: pd.DataFrame, argument: str) -> Tensor:
    if missing := int(columns.isna().any(axis=1).sum()):
        raise ValueError(f"{argument} is missing in {missing:,} rows. Fill in or remove those rows.")
    return torch.tensor(columns.groupby(list(columns), sort=False, observed=True).ngroup().to_numpy())
