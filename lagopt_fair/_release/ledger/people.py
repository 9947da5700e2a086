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
    """`person` and `row` are keyed hashes of the ids, and `row` is 0 with none. An unknown code is -1."""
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
    earlier = earlier[earlier["person"].isin(person)]
    last = last_versions(earlier)
    n_people, n_known = len(pd.unique(person)), last["person"].nunique()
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


def _unchanged(rows: pd.DataFrame, last: pd.DataFrame, z: list[str]) -> NDArray[Any]:
    """The persons who have as many rows as they had, with the same z in some order."""
    now, before = (each["person"].value_counts() for each in (rows, last))
    as_many = now.index[now == before.reindex(now.index)]
    ours, theirs = (each[each["person"].isin(as_many)].sort_values(["person", z[0]]) for each in (rows, last))
    differs = (np.abs(ours[z].to_numpy() - theirs[z].to_numpy()) > _SAME_Z).any(1)
    return as_many[~as_many.isin(ours["person"][differs])].to_numpy()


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
    by_person = (
        rows[["person"]].merge(last.drop_duplicates("person", keep="last"), how="left")["place"].to_numpy()
    )
    own = rows[["person", z[0]]].reset_index(drop=True).sort_values(z[0])
    found = pd.merge_asof(own, last.sort_values(z[0]), on=z[0], by="person", direction="nearest")
    nearest = found.set_axis(own.index).sort_index()["place"].to_numpy()
    apart = np.abs(earlier[z].to_numpy()[np.nan_to_num(nearest).astype(int)] - rows[z].to_numpy())
    place = len(earlier) + np.arange(len(rows))
    for choice in (by_person, np.where((apart <= _SAME_Z).all(1), nearest, np.nan), by_key):
        place = np.where(np.isnan(choice), place, choice).astype(int)
    kept = pd.concat([earlier[taken], rows[taken]]).iloc[place].set_axis(rows.index)
    return rows.assign(**{name: kept[name] for name in taken})
