"""From a split table sample to coded rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from .._features.schema import Schema
from .._features.task import Rows, Task, coded_chunk
from .._table.chunks import error_context
from .._table.frame import DECLARED_CATEGORIES
from .._table.roles import feature_columns, has_names
from .._table.sample import TableSample
from .as_at_fit import reading_notes
from .config import Config
from .own_columns import OwnColumns
from .split import MOST_SEALED_A_GROUP, Split, SplitSample

_MOST_SEALED_AFTER_FILLING = 200_000


@dataclass(frozen=True)
class CodedTable:
    """The rows of a fit, on the CPU, and what is known of the table that they came from.

    Attributes:
        has_names: Whether `columns` came with the table, and were not made up for an array.
        n_rows: In the whole table.
        is_whole: Whether all of them were split, and not only a sample.
        raw: The sample as it was read.
        frame: The `own_columns` of the rows.
        label_values: For each class of the label, its value as y has it. For a number, each bin's mean.
        merges_groups: Whether a limit may compare unions of groups.
        reading: How the table was read, as `reading_notes` gives it.
    """

    rows: Rows
    split: Split
    columns: list[str]
    has_names: bool
    n_rows: int
    is_whole: bool
    raw: pd.DataFrame
    own_columns: OwnColumns
    frame: pd.DataFrame
    label_values: NDArray[Any]
    label_column: str | None
    merges_groups: bool
    reading: dict[str, Any]

    @property
    def training(self) -> Rows:
        return self.rows[torch.from_numpy(self.split.training)]

    @property
    def held_out(self) -> Rows:
        return self.rows[torch.from_numpy(self.split.held_out)]

    @property
    def sealed(self) -> Rows:
        return self.rows[torch.from_numpy(self.split.sealed)]

    @property
    def n_persons(self) -> int:
        return int(self.rows.person.max()) + 1


def code_table(table: SplitSample, config: Config) -> CodedTable:
    """Code the sample by what is learned from its training rows alone, and check that all other rows fit."""
    sample, kept, split = table.sample, table.sample.kept, table.split
    assert kept.sensitive is not None
    with sample.error_context():
        features = feature_columns(kept.frame, kept.sensitive, config.id_column, kept.labels)
        # The table form and an estimator of the user's both work on the table's own cells.
        embeddings = config.form != "table" and config.estimator is None
        if config.format_1_fit:  # It binned all numbers, whatever the file called them.
            embeddings, features.attrs[DECLARED_CATEGORIES] = False, []
        schema = Schema.learn(features.iloc[split.training], config.types, embeddings=embeddings)
        task = Task(schema, table.groups, table.label)
        rows = coded_chunk(task, kept, table.person)
        own_columns = OwnColumns.learn(kept, task, config)
        frame = own_columns.of(kept)
    task.count(rows[torch.from_numpy(split.training)])
    if not sample.is_whole:
        quota = _sealed_quota(rows, split, table.seals_by_group)
        more, more_frame = _check_and_fill(sample, rows[:0], own_columns, quota)
        if len(more):
            frame = pd.concat([frame, more_frame], ignore_index=True)
        more = replace(more, person=int(rows.person.max()) + 1 + more.person.unique(return_inverse=True)[1])
        split = split._replace(sealed=np.concatenate([split.sealed, len(rows) + np.arange(len(more))]))
        rows = Rows.joined([rows, more])
    return CodedTable(
        rows=rows,
        split=split,
        columns=list(kept.frame.columns),
        has_names=has_names(sample.table.X),
        n_rows=sample.n_rows,
        is_whole=sample.is_whole,
        raw=kept.frame,
        own_columns=own_columns,
        frame=frame,
        label_values=_label_values(table),
        label_column=name if isinstance(name := getattr(kept.labels, "name", None), str) else None,
        merges_groups=table.merges_groups,
        reading=reading_notes(sample),
    )


def _label_values(table: SplitSample) -> NDArray[Any]:
    """Of the spellings of one class, the commonest stands for it."""
    label, known = table.label, table.sample.known_labels()
    if label is None or known is None or label.means:
        return np.array(label.means if label else ())
    place, spellings = pd.factorize(known)
    commonest = spellings[np.argsort(-np.bincount(place), kind="stable")]
    first = np.unique(label.encode(pd.Series(commonest)), return_index=True)[1]
    return np.asarray(pd.Series(np.asarray(commonest[first])).infer_objects())


def _sealed_quota(rows: Rows, split: Split, by_group: bool) -> NDArray[np.int64]:
    """How many more rows of each group to seal."""
    n_groups = len(rows.task.groups)
    # Rows chosen by their group are a plain sample only of a gap's own groups, and of one-row persons.
    if not by_group or int(rows.person.max()) + 1 < len(rows):
        return np.zeros(n_groups, dtype=np.int64)
    most = min(MOST_SEALED_A_GROUP, _MOST_SEALED_AFTER_FILLING // n_groups)
    return most - np.bincount(rows.group.numpy()[split.sealed], minlength=n_groups)


def _check_and_fill(
    sample: TableSample, chosen: Rows, own_columns: OwnColumns, quota: NDArray[Any]
) -> tuple[Rows, pd.DataFrame]:
    """Code every row, so that a bad one stops the fit before training.

    Returns up to `quota` rows of each group from outside the sample, with their priority as `person`. So the
    certificate of a small group rests on all of its rows, and not on the sample's share of them.
    """
    last_of_sample, frame = sample.kept.priorities().max(), own_columns.of(sample.kept[:1]).iloc[:0]
    for chunk in sample.read("checking"):
        priority = chunk.priorities()
        with error_context(chunk.where):
            rows = coded_chunk(chosen.task, chunk, priority.view(np.int64))
        wanted = (priority > last_of_sample) & (quota[rows.group.numpy()] > 0)
        if wanted.any():
            chosen = Rows.joined([chosen, rows[torch.from_numpy(wanted)]])
            group = chosen.group.numpy()
            rank = pd.Series(chosen.person.numpy()).groupby(group).rank(method="first").to_numpy()
            chosen = chosen[torch.from_numpy(rank <= quota[group])]
            frame = pd.concat([frame, own_columns.of(chunk[wanted])])[rank <= quota[group]]
    return chosen, frame
