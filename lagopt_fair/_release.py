"""A fitted encoder applied to a table, a part at a time."""

import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._features import Drift, find_columns, without_dictionary
from ._fit.fitted import Fitted
from ._fit.parts import Part, Parts, saying
from ._fit.survey import Survey
from ._fit.verdict import LimitWarning
from ._model.context import Contexts
from ._model.encoder import Encoded
from ._model.sampling import content_of, sample
from ._model.task import Rows
from ._table import is_parquet, write_table


def encoded(fitted: Fitted, table: Parts | Survey) -> Iterator[Encoded]:
    """Samples to measure on, which are the same at every call. With no id, they must not be released."""
    for part in table.read("encoding"):
        yield from sample(fitted.encoder, fitted.key, _coded(fitted, part), part.ids)


def z_of(fitted: Fitted, table: Parts | Survey) -> NDArray[np.float32]:
    return np.concatenate([z for _, z, _ in _released(fitted, table)])


def _released(
    fitted: Fitted, table: Parts | Survey
) -> Iterator[tuple[Part, NDArray[np.float32], NDArray[np.int64]]]:
    """Each part with its z and its groups."""
    drift, contexts = Drift(fitted.task.schema), None
    for part in table.read("encoding"):
        rows, ids = _coded(fitted, part), part.ids
        if fitted.id_column is None:
            content = content_of(fitted.encoder, rows)
            contexts = contexts or Contexts(chain([content], _after_first(fitted, table, part)))
            ids = contexts.ids(content)
        drift.add(rows.bins.numpy())
        outputs = sample(fitted.encoder, fitted.key, rows, ids)
        yield part, np.concatenate([output.z.cpu().numpy() for output in outputs]), rows.group.numpy()
    drift.warn()


def _after_first(fitted: Fitted, table: Parts | Survey, first: Part) -> Iterator[NDArray[np.int16]]:
    """The content of the later parts. The head of a sorted table can be too long to hold in memory."""
    if first.stretch:
        for part in islice(table.read("reading"), 1, None):
            yield content_of(fitted.encoder, _coded(fitted, part))


def _coded(fitted: Fitted, part: Part) -> Rows:
    with saying(part.stretch):
        return part.coded(fitted.task)


def z_names(fitted: Fitted) -> list[str]:
    return [f"z{index}" for index in range(fitted.encoder.n_components)]


def write(fitted: Fitted, table: Parts | Survey, path: str | PathLike[str]) -> int:
    """Write the id, if there is one, and z. Returns the number of rows."""
    refuse_id_like_z(fitted.id_column)
    order, as_text = _Order(len(fitted.task.groups)), not is_parquet(path)

    def tables() -> Iterator[pd.DataFrame]:
        for part, z, group in _released(fitted, table):
            order.add(group)
            # A float32 is printed with too few digits to lie on the grid for a reader of float64.
            chunk = pd.DataFrame(z.astype(np.float64) if as_text else z, columns=z_names(fitted))
            if fitted.id_column is not None:
                chunk.insert(0, fitted.id_column, _ids_to_write(part, fitted.id_column, as_text))
            yield chunk

    write_table(tables(), path)
    if order.follows_groups:
        warnings.warn(
            "The table is sorted by group, so the order of the released rows gives the groups away, and no "
            "limit covers that. Shuffle the release before you hand it out.",
            LimitWarning,
            stacklevel=3,
        )
    return int(order.sizes.sum())


def _ids_to_write(part: Part, id_column: str, as_text: bool) -> "pd.Series[Any]":
    """As they came, but in a text file other types get the spelling that reads back as the same id."""
    ids = without_dictionary(part.frame[find_columns(part.frame, [id_column])[0]].reset_index(drop=True))
    if as_text and pd.api.types.infer_dtype(ids) not in ("string", "integer"):
        return pd.Series(part.ids)
    return ids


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
