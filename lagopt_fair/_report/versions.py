"""A table's rows as a vendor could get them: raw, or as z."""

from typing import Any

import pandas as pd
import torch

from .._estimator import FairEncoder
from .._evidence.downstream import Versions
from .._features import Label
from .._fit import inputs


def both_versions(
    encoder: FairEncoder, X: pd.DataFrame, y: Any, label: Label | None, sensitive_features: Any = None
) -> Versions:
    """The raw version is the columns that the encoder uses. With no label, the target is the group."""
    task = encoder.fitted_.task
    group = task.groups.encode(inputs.sensitive_columns(X, task.groups.columns, sensitive_features))
    target = group if label is None else label.encode(inputs.label_column(X, y))
    person, _ = pd.factorize(inputs.id_column(X, encoder.fitted_.id_column))
    raw = torch.cat([torch.from_numpy(codes).float() for codes in task.schema.encode(X)], dim=1)
    z = pd.DataFrame(encoder.transform(X, sensitive_features=sensitive_features)).to_numpy()
    return Versions(raw, *map(torch.tensor, (z, target, group, person)))
