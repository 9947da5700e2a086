"""Each row's group and class, where the table tells them. A table may lack either."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._table.chunks import Chunk
from .._table.frame import find_columns
from .fitted import Fitted

UNKNOWN = -1
_MOST_TRIES = 1_000


def known_groups(fitted: Fitted, chunk: Chunk) -> NDArray[np.int16]:
    groups = fitted.task.groups
    given = _columns(chunk.frame, groups.columns) if chunk.sensitive is None else chunk.sensitive
    return _codes(given, groups.encode, len(chunk))


def known_classes(fitted: Fitted, chunk: Chunk) -> NDArray[np.int16]:
    label, given = fitted.task.label, None
    if chunk.labels is not None:
        given = chunk.labels.to_frame()
    elif fitted.label_column is not None:
        given = _columns(chunk.frame, [fitted.label_column])
    if label is None:
        return np.full(len(chunk), UNKNOWN, np.int16)
    return _codes(given, lambda frame: label.encode(frame.iloc[:, 0]), len(chunk))


def _columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame | None:
    try:
        return frame[find_columns(frame, names)]
    except ValueError:
        return None


def _codes(
    given: pd.DataFrame | None, encode: Callable[[pd.DataFrame], NDArray[Any]], rows: int
) -> NDArray[np.int16]:
    """A value that is missing, or that the fit never saw, makes only its own rows unknown."""
    if given is None:
        return np.full(rows, UNKNOWN, np.int16)
    with suppress(ValueError):
        return encode(given).astype(np.int16)
    _, firsts, place = np.unique(
        given.astype(str).groupby(list(given.columns), dropna=False).ngroup(),
        return_index=True,
        return_inverse=True,
    )
    codes, untried = np.full(len(firsts), UNKNOWN, np.int16), [np.arange(len(firsts))]
    for some in untried:  # Halving finds the few bad values among many good ones.
        try:
            codes[some] = encode(given.iloc[firsts[some]].reset_index(drop=True))
        except ValueError:
            if len(some) > 1 and len(untried) < _MOST_TRIES:
                untried += np.array_split(some, 2)
    return codes[place]
