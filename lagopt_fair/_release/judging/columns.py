"""Each part of a file as columns of numbers for a probe, with one row a person."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_CHARACTERS_AT_EACH_END = 12
_PERIODS = (2, 3, 4, 5)

Array = NDArray[Any]


def one_row_a_person(rows: pd.DataFrame) -> pd.DataFrame:
    """A random one of those with a known group, in the order of the persons."""
    known = rows[rows["group"] >= 0].sample(frac=1, random_state=0)
    return known.drop_duplicates("person").sort_values("person", ignore_index=True)


def of_order(position: Array, group: Array) -> Array:
    """Where a row stands, its place in a repeating pattern, and the group of a neighbour."""
    return np.column_stack([*_of_rank(position.argsort(), group), *(position % each for each in _PERIODS)])


def of_ids(ids: Array, group: Array) -> Array:
    """An id's place among the sorted ids, its length, and its characters from either end."""
    texts = pd.Series(ids, dtype=object)
    length, size = texts.str.len().to_numpy(), _CHARACTERS_AT_EACH_END
    alphabetical = ids.argsort(kind="stable")
    numerical = alphabetical[length[alphabetical].argsort(kind="stable")]
    ends = (texts.str[:size], texts.str[: -size - 1 : -1])
    characters = [each.to_numpy(f"U{size}").view(np.uint32).reshape(-1, size) for each in ends]
    return np.column_stack([*_of_rank(numerical, group), *_of_rank(alphabetical, group), length, *characters])


def of_several(rows: pd.DataFrame, z: list[str], persons: Array) -> Array:
    """A summary of each person's values of z, which are in the order that they were handed out."""
    by_person, entry = rows.groupby("person")[z], rows.groupby("person")["entry"]
    before_last = by_person.shift().groupby(rows["person"]).last().fillna(by_person.last())
    summaries: list[Any] = [by_person.mean(), by_person.std(ddof=0), by_person.size()]
    if rows["entry"].any():
        summaries += [by_person.first(), before_last, by_person.last(), entry.max() - entry.min()]
    else:
        summaries += [by_person.min(), by_person.max()]
    return np.column_stack([each.loc[persons] for each in summaries])


def _of_rank(order: Array, group: Array) -> tuple[Array, Array]:
    """Each row's rank, and the group of the nearest row before it, for a reader who knows a random half."""
    is_known = np.random.default_rng(0).random(len(order)) < 0.5
    before = pd.Series(group[order]).where(is_known).ffill().shift().fillna(-1).to_numpy()
    rank = order.argsort()
    return rank, before[rank]
