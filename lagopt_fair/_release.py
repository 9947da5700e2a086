"""A fitted encoder applied to a table, a part at a time."""

import re
import warnings
from collections.abc import Iterable, Iterator
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._features import Drift, find_columns
from ._fit.fitted import Fitted
from ._fit.parts import Part, saying
from ._fit.verdict import LimitWarning
from ._model.encoder import Encoded
from ._model.sampling import sample
from ._table import write_table


def encoded(fitted: Fitted, part: Part) -> Iterator[Encoded]:
    with saying(part.stretch):
        rows = part.coded(fitted.task)
    return sample(fitted.encoder, fitted.key, rows, part.ids)


def z_of(fitted: Fitted, parts: Iterable[Part]) -> NDArray[np.float32]:
    return np.concatenate([z for _, z, _ in _released(fitted, parts)])


def _released(
    fitted: Fitted, parts: Iterable[Part]
) -> Iterator[tuple[Part, NDArray[np.float32], NDArray[np.int64]]]:
    """Each part with its z and its groups."""
    drift = Drift(fitted.task.schema)
    for part in parts:
        outputs = list(encoded(fitted, part))
        for output in outputs:
            drift.add(output.rows.bins.cpu().numpy())
        z = np.concatenate([output.z.cpu().numpy() for output in outputs])
        yield part, z, np.concatenate([output.rows.group.cpu().numpy() for output in outputs])
    drift.warn()


def z_names(fitted: Fitted) -> list[str]:
    return [f"z{index}" for index in range(fitted.encoder.n_components)]


def write(fitted: Fitted, parts: Iterable[Part], path: str | PathLike[str]) -> int:
    """Write the id as it was written, if there is one, and z. Returns the number of rows."""
    refuse_id_like_z(fitted.id_column)
    order = _Order(len(fitted.task.groups))

    def tables() -> Iterator[pd.DataFrame]:
        for part, z, group in _released(fitted, parts):
            order.add(group)
            table = pd.DataFrame(z, columns=z_names(fitted))
            if fitted.id_column is not None:
                (column,) = find_columns(part.frame, [fitted.id_column])
                table.insert(0, fitted.id_column, part.frame[column].reset_index(drop=True))
            yield table

    write_table(tables(), path)
    if order.follows_groups:
        warnings.warn(
            "The table is sorted by group, so the order of the released rows gives the groups away, and no "
            "limit covers that. Shuffle the release before you hand it out.",
            LimitWarning,
            stacklevel=3,
        )
    return int(order.sizes.sum())


class _Order:
    """How often the group changes from one row to the next."""

    def __init__(self, n_groups: int) -> None:
        self.sizes = np.zeros(n_groups)
        self._changes = 0

    def add(self, group: NDArray[np.int64]) -> None:
        self.sizes += np.bincount(group, minlength=len(self.sizes))
        self._changes += int(np.count_nonzero(np.diff(group)))

    @property
    def follows_groups(self) -> bool:
        """With room for chance, and for a person's rows to stand together."""
        by_chance = self.sizes.sum() - (self.sizes**2).sum() / self.sizes.sum()
        return bool(by_chance > 20 and self._changes < by_chance / 10)


def refuse_id_like_z(id_column: str | None) -> None:
    if id_column is not None and re.fullmatch("z[0-9]+", id_column):
        raise ValueError(f"The id column is named {id_column!r}, like a column of z. Rename it.")
