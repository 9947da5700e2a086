"""A table's rows as a vendor could get them: raw, or as z."""

import pandas as pd
import torch

from .._evidence.downstream import Versions
from .._features import Label
from .._fit.fitted import Fitted
from .._fit.parts import Part
from .._model.sampling import sample


def both_versions(fitted: Fitted, part: Part, label: Label | None) -> Versions:
    """The raw version is the columns that the encoder uses. With no label, the target is the group."""
    rows = fitted.task.coded(part.frame, part.sensitive, person=pd.factorize(part.ids)[0])
    target = rows.group if label is None or part.labels is None else torch.tensor(label.encode(part.labels))
    raw = torch.cat([codes.float() for codes in (rows.flags, rows.categories, rows.bins)], dim=1)
    z = torch.cat([output.z.cpu() for output in sample(fitted.encoder, fitted.key, rows, part.ids)])
    return Versions(raw, z, target, rows.group, rows.person)
