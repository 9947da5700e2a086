"""What judging needs of a file, gathered range by range: counts of all its rows, and samples of people."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._features.task import Task

MOST_PEOPLE = 100_000


class People:
    """The rows of a sample. People come in the order of a keyed hash, so the first are as good as random.

    Attributes:
        has_absent: Whether any of them is not in this file.
    """

    def __init__(self) -> None:
        self._pieces: list[pd.DataFrame] = []
        self._room, self.has_absent = MOST_PEOPLE, False

    @property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self._pieces, ignore_index=True) if self._pieces else pd.DataFrame()

    def take(
        self,
        persons: "pd.Series[Any]",
        rows_of: Callable[[NDArray[Any]], pd.DataFrame],
        present: NDArray[Any],
    ) -> None:
        if self._room and len(chosen := np.unique(persons.to_numpy())[: self._room]):
            self._room -= len(chosen)
            self._pieces.append(rows_of(chosen))
            self.has_absent |= not np.isin(chosen, present).all()


class Findings:
    """The samples other than `file` hold all versions of their people, each with its `entry`.

    Attributes:
        counts: The file's rows, groups by classes by levels. The last group and class are the unknown ones.
            A z with noise has one level.
        cluster_sizes: Groups by classes: the sum, over rows, of their person's number of rows.
        file: This file's people of a known group, with their rows in it.
        history: The same people.
        everyone: Those of all files.
        latecomers: Those who were not in the first file.
        adds_people: Whether the file has new people.
        adds_versions: Whether it gives a known person another z.
    """

    def __init__(self, task: Task, z: list[str], is_random: bool) -> None:
        self.z, self.is_random = z, is_random
        shape = tuple(size + 1 for size in task.counts.shape)
        self.counts, self.cluster_sizes = np.zeros((*shape, 1)), np.zeros(shape)
        self.file, self.history, self.everyone, self.latecomers = People(), People(), People(), People()
        self.adds_people = self.adds_versions = False

    def add(
        self,
        rows: pd.DataFrame,
        added: pd.DataFrame,
        earlier: pd.DataFrame,
        unmasked: Callable[[pd.DataFrame], pd.DataFrame],
    ) -> None:
        """`added` are those of `rows` that are in a new version. It and `earlier` have an `entry`, from 0."""
        self._count(rows)
        is_known = added["person"].isin(earlier["person"])
        self.adds_people |= not is_known.all()
        self.adds_versions |= bool(is_known.any())

        def versions(persons: NDArray[Any]) -> pd.DataFrame:
            before, now = (each[each["person"].isin(persons)] for each in (earlier, added))
            return pd.concat([unmasked(before), now[earlier.columns]])

        present, judged = rows["person"].to_numpy(), rows["person"][rows["group"] >= 0]
        self.file.take(judged, lambda persons: rows[rows["person"].isin(persons)], present)
        self.history.take(judged, versions, present)
        everyone = pd.concat([each[["person", "entry"]] for each in (earlier, added)])
        self.everyone.take(everyone["person"], versions, present)
        firsts = everyone["person"][everyone["entry"] == 0]
        self.latecomers.take(everyone["person"][~everyone["person"].isin(firsts)], versions, present)

    def _count(self, rows: pd.DataFrame) -> None:
        level = np.zeros(len(rows), np.int64) if self.is_random else rows[self.z[0]].to_numpy(np.int64)
        more = max(0, level.max(initial=0) + 1 - self.counts.shape[-1])
        self.counts = np.pad(self.counts, [(0, 0), (0, 0), (0, more)])
        cell = rows["group"].to_numpy(), rows["label"].to_numpy()
        np.add.at(self.counts, (*cell, level), 1.0)
        sizes = np.unique(rows["person"].to_numpy(), return_counts=True)[1]
        np.add.at(self.cluster_sizes, cell, np.repeat(sizes, sizes).astype(np.float64))
