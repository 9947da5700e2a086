"""The rows that a table sample must know of, so that it misses no group and no class."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._table.chunks import Chunk
from .groups import MOST_FIRST_ROWS, Groups, first_rows_of_groups

_MOST_CLASSES_KEPT = 1_000  # A target with more values is no label, and is passed over or refused later.


def rare_rows(chunk: Chunk, cuts: Mapping[str, Sequence[float]] | None, continuous: str | None) -> Chunk:
    """The first few rows of each group, and the first row of each class."""
    assert chunk.sensitive is not None
    chosen = first_rows_of_groups(chunk.sensitive, cuts, continuous)
    if chunk.labels is not None:
        chosen[np.flatnonzero(~chunk.labels.duplicated().to_numpy())[:_MOST_CLASSES_KEPT]] = True
    if chosen.sum() > 2 * MOST_FIRST_ROWS:
        Groups.learn(chunk.sensitive, cuts, True, continuous)  # Too many groups: say so at once.
    return chunk[chosen]
