"""Each part of a file as columns of numbers for a probe, with one row a person."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

_FIRST_CHARACTERS, _LAST_CHARACTERS = 64, 12
_PERIODS = (2, 3, 4, 5)

Array = NDArray[Any]


def one_row_a_person(rows: pd.DataFrame) -> pd.DataFrame:
    """A random one of those with a known group, in the order of the persons."""
    known = rows[rows["group"] >= 0].sample(frac=1, random_state=0)
    return known.drop_duplicates("person").sort_values("person", ignore_index=True)


class Ordered(NamedTuple):
    """A part that puts the people in order: its columns, and their groups in each of its orders."""

    columns: Array
    sequences: list[Array]


def of_order(people: pd.DataFrame, rows: pd.DataFrame, z: list[str]) -> Ordered:
    """Where a row stands, its place in a repeating pattern, and the group of a neighbour."""
    position, group = people["position"].to_numpy(np.int64), people["group"].to_numpy()
    order = position.argsort()
    found = [*_of_rank(order, group), *(position % each for each in _PERIODS)]
    within = _within_person(people, rows.sort_values("position"), z)
    return Ordered(np.column_stack([*found, *within]), [group[order]])


def of_ids(people: pd.DataFrame, rows: pd.DataFrame, z: list[str], name: str) -> Ordered:
    """An id as it is written: its place among the sorted ids, its length, and its characters."""
    texts, group = _texts(people[name]), people["group"].to_numpy()
    length, orders = texts.str.len().to_numpy(), _sorted(texts)
    ends = [(texts, min(length.max(), _FIRST_CHARACTERS)), (texts.str[::-1], _LAST_CHARACTERS)]
    characters = [each.to_numpy(f"U{size}").view(np.uint32).reshape(len(texts), -1) for each, size in ends]
    ranks = [column for order in orders for column in _of_rank(order, group)]
    within = _within_person(people, rows.iloc[_sorted(_texts(rows[name]))[1]], z) if name == "row_id" else []
    return Ordered(np.column_stack([*ranks, length, *characters, *within]), [group[each] for each in orders])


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


def _texts(ids: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.Series(list(map(str, pyarrow.array(ids).to_pylist())), dtype=object)


def _sorted(texts: "pd.Series[Any]") -> list[Array]:
    """As words, and as numbers."""
    alphabetical = texts.to_numpy().argsort(kind="stable")
    return [alphabetical, alphabetical[texts.str.len().to_numpy()[alphabetical].argsort(kind="stable")]]


def _within_person(people: pd.DataFrame, rows: pd.DataFrame, z: list[str]) -> list[Array]:
    """With the rows in some order: which of its person's rows each is, and how their z moves along them."""
    by_person = rows.groupby("person")
    rank = by_person.cumcount().set_axis(rows["position"]).loc[people["position"].to_numpy()]
    move = (by_person[z].last() - by_person[z].first()).loc[people["person"].to_numpy()]
    return [rank.to_numpy(), move.to_numpy()]


def _of_rank(order: Array, group: Array) -> tuple[Array, Array]:
    """Each row's rank, and the group of the nearest row before it, for a reader who knows a random half."""
    is_known = np.random.default_rng(0).random(len(order)) < 0.5
    before = pd.Series(group[order]).where(is_known).ffill().shift().fillna(-1).to_numpy()
    rank = order.argsort()
    return rank, before[rank]
