"""A file's people beside what the ledger has of them, for one range of their hashes.

Rows are frames with the columns of `no_rows`, sorted by person. A person's version is their rows in one
entry. The ledger takes a new version only if its z differs from that of the last one, or if it is the first
to tell their group.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Another machine or release may round the same row's z differently. New noise moves it far more.
_SAME_Z = 2.0**-12


def no_rows(no_z: pd.DataFrame) -> pd.DataFrame:
    """`person` and `row` are keyed hashes, as docs/formats.md says. An unknown code is -1."""
    kinds = {"person": np.uint64, "row": np.uint64, "group": np.int16, "label": np.int16}
    return pd.concat([pd.DataFrame({name: np.zeros(0, kind) for name, kind in kinds.items()}), no_z], axis=1)


class Compared(NamedTuple):
    """The file's rows with the z that is handed out, whether each is in a new version, and its people."""

    rows: pd.DataFrame
    is_added: NDArray[np.bool_]
    new: int
    unchanged: int
    changed: int


def compare(
    rows: pd.DataFrame,
    earlier: pd.DataFrame,
    no_z: pd.DataFrame,
    keep_earlier: bool,
    unmasked: Callable[[pd.DataFrame], pd.DataFrame],
) -> Compared:
    """`earlier` also has each row's `entry`, and is in their order."""
    person, z = rows["person"].to_numpy(), list(no_z.select_dtypes("float32").columns)
    n_people = _count(person)
    if earlier.empty:
        return Compared(rows, np.ones(len(rows), bool), n_people, 0, 0)
    earlier = earlier[earlier["person"].isin(person)]
    last = last_versions(earlier)
    n_known = _count(last["person"].to_numpy())
    same = _unchanged(rows, last, z)
    counts = n_people - n_known, len(same), n_known - len(same)
    if keep_earlier and n_known > len(same):
        rows = _with_earlier_z(rows, earlier, z, list(no_z.columns))
        same = _unchanged(rows, last, z)
    unknown = last["person"][unmasked(last)["group"] < 0]
    now_known = rows["person"][rows["person"].isin(unknown) & (rows["group"] >= 0)]
    is_added = ~rows["person"].isin(same) | rows["person"].isin(now_known)
    return Compared(rows, is_added.to_numpy(), *counts)


def last_versions(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["entry"] == rows.groupby("person")["entry"].transform("max")]


def by_person(rows: pd.DataFrame, *then: str) -> NDArray[np.intp]:
    """The order that sorts by person, and a person's rows by some columns. Ties keep their order."""
    person = rows["person"].to_numpy()
    order = person.argsort(kind="stable")
    sizes = np.unique(person, return_counts=True)[1]
    some = order[is_shared := np.repeat(sizes > 1, sizes)]
    order[is_shared] = some[np.lexsort([rows[name].to_numpy()[some] for name in (*then[::-1], "person")])]
    return order


def _count(person: NDArray[Any]) -> int:
    return len(np.unique(person, return_counts=True)[1])  # With counts it sorts, which is faster.


def _unchanged(rows: pd.DataFrame, last: pd.DataFrame, z: list[str]) -> NDArray[Any]:
    """The persons who have as many rows as they had, with the same z in some order."""
    (persons, now), (known, before) = (
        np.unique(each["person"].to_numpy(), return_counts=True) for each in (rows, last)
    )
    place = persons.searchsorted(known)
    is_as_many = now[place] == before
    is_same = np.zeros(len(persons), bool)
    is_same[place] = is_as_many
    ours, theirs = (
        by_person(rows, z[0])[is_same.repeat(now)],
        by_person(last, z[0])[is_as_many.repeat(before)],
    )
    differs = np.zeros(len(ours), bool)
    for name in z:
        differs |= np.abs(rows[name].to_numpy()[ours] - last[name].to_numpy()[theirs]) > _SAME_Z
    is_same[place[is_as_many].repeat(before[is_as_many])[differs]] = False
    return persons[is_same]


def _with_earlier_z(
    rows: pd.DataFrame, earlier: pd.DataFrame, z: list[str], taken: list[str]
) -> pd.DataFrame:
    """A row takes the z that its key had, or else its own if the person had that, or else their last."""
    known = earlier[["person", "row", "entry", z[0]]].assign(place=np.arange(len(earlier)))
    keyed, last = (
        known[known["row"] != 0].drop_duplicates(["person", "row"], keep="last"),
        last_versions(known),
    )
    by_key = rows[["person", "row"]].merge(keyed, how="left")["place"].to_numpy()
    by_last = (
        rows[["person"]].merge(last.drop_duplicates("person", keep="last"), how="left")["place"].to_numpy()
    )
    # Only where a person had several rows can their own z be another than their last.
    several = last[last.duplicated("person", keep=False)]
    own = rows[["person", z[0]]].reset_index(drop=True)
    own = own[own["person"].isin(several["person"])].sort_values(z[0])
    found = pd.merge_asof(own, several.sort_values(z[0]), on=z[0], by="person", direction="nearest")
    is_found = found["place"].notna().to_numpy()
    at, nearest = own.index[is_found], found["place"][is_found].to_numpy(int)
    is_near = (np.abs(earlier[z].iloc[nearest].to_numpy() - rows[z].iloc[at].to_numpy()) <= _SAME_Z).all(1)
    place = np.where(np.isnan(by_last), len(earlier) + np.arange(len(rows)), by_last)
    place[at[is_near]] = nearest[is_near]
    place = np.where(np.isnan(by_key), place, by_key).astype(int)
    kept = pd.concat([earlier[taken], rows[taken]]).iloc[place].set_axis(rows.index)
    return rows.assign(**{name: kept[name] for name in taken})
