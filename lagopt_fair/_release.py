"""A fitted encoder applied to one part of a table."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._features import find_columns
from ._fit.fitted import Fitted
from ._fit.parts import Part, among_rows
from ._model.encoder import Encoded
from ._model.sampling import sample


def encoded(fitted: Fitted, part: Part) -> Iterator[Encoded]:
    with among_rows(int(part.positions[0]), len(part)):
        rows = part.coded(fitted.task)
    return sample(fitted.encoder, fitted.key, rows, part.ids)


def z_of(fitted: Fitted, part: Part) -> NDArray[np.float32]:
    return np.concatenate([output.z.cpu().numpy() for output in encoded(fitted, part)])


def z_names(fitted: Fitted) -> list[str]:
    return [f"z{index}" for index in range(fitted.encoder.n_components)]


def table_of(fitted: Fitted, part: Part) -> pd.DataFrame:
    """The id as it was written, if there is one, and z."""
    table = pd.DataFrame(z_of(fitted, part), columns=z_names(fitted))
    if fitted.id_column is not None:
        refuse_id_like_z(fitted.id_column)
        (column,) = find_columns(part.frame, [fitted.id_column])
        table.insert(0, fitted.id_column, part.frame[column].reset_index(drop=True))
    return table


def refuse_id_like_z(id_column: str | None) -> None:
    if id_column is not None and re.fullmatch("z[0-9]+", id_column):
        raise ValueError(f"The id column is named {id_column!r}, like a column of z. Rename it.")
