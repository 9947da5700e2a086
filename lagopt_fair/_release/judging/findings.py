"""What judging needs of a file, gathered range by range: counts of all its rows, and samples of people."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._features.task import Task
from ..._forms.form import Form

MOST_PEOPLE = 100_000


class People:
    """The rows of a sample. People come in the order of a keyed hash, so the first are as good as random.

    Each row has `is_present`: whether its person is in this file.
    """

    def __init__(self) -> None:
        self._pieces: list[pd.DataFrame] = []
        self._room = MOST_PEOPLE

    @property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self._pieces, ignore_index=True) if self._pieces else pd.DataFrame()

    def take(
        self,
        persons: "pd.Series[Any]",
        rows_of: Callable[[NDArray[Any]], pd.DataFrame],
        present: NDArray[Any],
    ) -> None:
        if self._room and len(chosen := np.unique(persons.to_numpy(), return_counts=True)[0][: self._room]):
            self._room -= len(chosen)
            self._pieces.append(rows_of(chosen).assign(is_present=lambda rows: rows["person"].isin(present)))


class Findings:
    """The samples other than `file` hold all versions of their people, each with its `entry`.

    Attributes:
        has_keys: Whether the rows have ids. If not, a position stands for a person.
        counts: The file's rows, groups by classes by levels. The last group and class are the unknown ones.
            A z with noise has one level.
        cluster_sizes: Groups by classes: the sum, over rows, of their person's number of rows.
        file: This file's people of a known group, with their rows in it.
        history: The same people.
        known: Those of the earlier files.
        latecomers: Those who were not in the first file or, with no keys, all positions of later ones.
        adds_people: Whether the file has new people.
        adds_versions: Whether it gives a known person another z.
    """

    def __init__(self, task: Task, form: Form[Any], has_keys: bool) -> None:
        self.form, self.has_keys = form, has_keys
        shape = tuple(size + 1 for size in task.counts.shape)
        self.counts, self.cluster_sizes = np.zeros((*shape, 1)), np.zeros(shape)
        self.file, self.history, self.known, self.latecomers = People(), People(), People(), People()
        self.adds_people = self.adds_versions = False

    def add(
        self,
        rows: pd.DataFrame,
        added: pd.DataFrame,
        earlier: pd.DataFrame,
        unmasked: Callable[[pd.DataFrame], pd.DataFrame],
    ) -> None:
        """`added` are those of `rows` that are in a new version. It and `earlier` have an `entry`, from 0."""
        self.count(rows)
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
        self.known.take(earlier["person"], versions, present)
        if len(later := everyone["person"][everyone["entry"] > 0]):
            firsts = everyone["person"][(everyone["entry"] == 0) & self.has_keys]
            self.latecomers.take(later[~later.isin(firsts)], versions, present)

    def as_numbers(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        """A sample's rows with z as a probe gets it, and the names of those columns."""
        z = self.form.as_numbers(rows)
        return pd.concat([rows.drop(columns=list(self.form.no_z)), z], axis=1), list(z.columns)

    def count(self, rows: pd.DataFrame) -> None:
        """`rows` are sorted by person."""
        level = np.zeros(len(rows), np.int64) if self.form.is_random else rows["z0"].to_numpy(np.int64)
        more = max(0, level.max(initial=0) + 1 - self.counts.shape[-1])
        self.counts = np.pad(self.counts, [(0, 0), (0, 0), (0, more)])
        cell = rows["group"].to_numpy(), rows["label"].to_numpy()
        np.add.at(self.counts, (*cell, level), 1.0)
        sizes = np.unique(rows["person"].to_numpy(), return_counts=True)[1]
        np.add.at(self.cluster_sizes, cell, np.repeat(sizes, sizes).astype(np.float64))
