"""A table's rows as a vendor could get them: raw, or as z."""

import numpy as np
import pandas as pd
import torch

from ..._evidence.downstream import Versions
from ..._features.label import Label
from ..._features.task import content_of
from ..._table.chunks import Chunk
from ..fitted import Fitted


def both_versions(fitted: Fitted, chunk: Chunk, label: Label | None) -> Versions:
    """The raw version is the columns that the encoder uses. With no label, the target is the group."""
    rows = fitted.task.coded(chunk.frame, chunk.sensitive, person=pd.factorize(chunk.ids)[0])
    target = rows.group if label is None or chunk.labels is None else torch.tensor(label.encode(chunk.labels))
    raw = torch.from_numpy(content_of(rows, with_group=False)).float()
    z = torch.tensor(fitted.form.as_numbers(fitted.form.apply(chunk, rows)).to_numpy(np.float32)).contiguous()
    return Versions(raw, z, target, rows.group, rows.person)
