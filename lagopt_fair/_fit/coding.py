"""From a surveyed table to coded rows and their split."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from lagopt import inspect_term

from .._features import Groups, Label, Schema
from .._model.task import Rows, Task
from .._terms.gaps import gaps_among, refuse_continuous
from . import inputs
from .parts import saying
from .split import FEWEST_PERSONS, MOST_SEALED_A_GROUP, Split, split_rows
from .survey import Survey

if TYPE_CHECKING:
    from .._estimator import FairEncoder

_MOST_SEALED_AFTER_FILLING = 200_000


def code_table(params: FairEncoder, survey: Survey, terms: Sequence[object], seed: int) -> tuple[Rows, Split]:
    """Code the sample by what is learned from its training rows alone, and check that all other rows fit."""
    sample = survey.sample
    if len(sample) < FEWEST_PERSONS:
        raise ValueError(
            f"The table is too small (n_samples={len(sample)}, n_features={sample.frame.shape[1]}). A fit "
            f"needs {FEWEST_PERSONS} or more rows, so that some can be held out to judge the limits."
        )
    assert sample.sensitive is not None
    gaps = gaps_among(terms)
    merges_groups = any(gap.of for gap in gaps)
    with survey.in_the_sample():
        groups = Groups.learn(survey.known("sensitive"), params.cuts, params.keep_missing, params.continuous)
        label = _label(params, survey.known("labels"), terms)
        for gap in gaps:
            refuse_continuous(gap, groups)
        person, persons = pd.factorize(sample.ids)
        split = split_rows(
            groups.encode(sample.sensitive), person, bool(gaps), seed, merges_groups=merges_groups
        )
        features = inputs.feature_columns(sample.frame, sample.sensitive, params.id_column, sample.labels)
        task = Task(Schema.learn(features.iloc[split.training], params.types), groups, label)
        rows = sample.coded(task, person)
    task.count(rows[torch.from_numpy(split.training)])
    if survey.is_whole:
        return rows, split

    # Rows chosen by their group are a plain sample only of a gap's own groups, and of one-row persons.
    room = np.zeros(len(groups), dtype=np.int64)
    if gaps and not merges_groups and len(persons) == len(sample):
        most = min(MOST_SEALED_A_GROUP, _MOST_SEALED_AFTER_FILLING // len(groups))
        room = most - np.bincount(rows.group.numpy()[split.sealed], minlength=len(groups))
    more = _check_and_fill(survey, rows[:0], room)
    more = replace(more, person=len(persons) + more.person.unique(return_inverse=True)[1])
    sealed = np.concatenate([split.sealed, np.arange(len(rows), len(rows) + len(more))])
    return Rows.joined([rows, more]), split._replace(sealed=sealed)


def _label(params: FairEncoder, labels: pd.Series[Any] | None, terms: Sequence[object]) -> Label | None:
    try:
        return None if labels is None else Label.learn(labels, params.positive)
    except ValueError:
        # A Pipeline passes its target to every step, a continuous one too.
        if params.positive is not None or any(inspect_term(term).hints.needs_label for term in terms):
            raise
        return None


def _check_and_fill(survey: Survey, chosen: Rows, room: NDArray[Any]) -> Rows:
    """Code every row, so that a bad one stops the fit before training.

    Returns up to `room` rows of each group from outside the sample, with their priority as `person`. So the
    certificate of a small group rests on all of its rows, and not on the sample's share of them.
    """
    last_of_sample = survey.sample.priorities().max()
    for part in survey.read("checking"):
        priority = part.priorities()
        with saying(part.stretch):
            rows = part.coded(chosen.task, priority.view(np.int64))
        wanted = (priority > last_of_sample) & (room[rows.group.numpy()] > 0)
        if wanted.any():
            chosen = Rows.joined([chosen, rows[torch.from_numpy(wanted)]])
            group = chosen.group.numpy()
            rank = pd.Series(chosen.person.numpy()).groupby(group).rank(method="first").to_numpy()
            chosen = chosen[torch.from_numpy(rank <= room[group])]
    return chosen
