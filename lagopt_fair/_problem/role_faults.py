"""The faults of the sensitive columns, the label and the id, each found whatever the others are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._features.attribute import Attribute
from .._features.groups import MIN_GROUP_ROWS, Groups, refuse_missing, stated_attribute
from .._features.label import Label, is_number
from .._options import Option
from .._table.cells import Cells
from .._table.ids import normalise_ids
from .._table.spelling import same_in_two_spellings
from .faults import NEEDS_A_CHOICE, Fault, Remedy, options_in
from .remedies import dropping, rereading
from .request import Request

_LEFT_OUT = "leaves those rows out, of later tables too: they get no result, and no limit covers them"
_AS_A_GROUP = Remedy(
    (Option("keep_missing"),),
    "makes those rows a group of their own, so no limit protects them as members of their true groups",
)
_POOLED = Remedy(
    (Option("small_groups", "pool"),),
    "weakens the limits: they then hold for the small groups taken together, and not for each of them",
)


def id_fault(request: Request, error: ValueError, frame: pd.DataFrame, effect: str = _LEFT_OUT) -> Fault:
    """Of the faults that ids can have, only an empty one has a remedy."""
    ids = frame[str(request.id_column)]
    try:
        is_empty = normalise_ids(ids, may_be_empty=True) == ""
    except ValueError:
        return Fault(error, otherwise=request.needs_an_edit)
    return Fault(error, dropping(request, ids, is_empty, effect), request.needs_an_edit)


def label_faults(request: Request, labels: pd.Series[Any]) -> Iterator[Fault]:
    otherwise = request.needs_an_edit
    try:
        is_missing = Cells.read(labels, str(labels.name)).without_markers_if_numeric().places < 0
        if is_missing.any():
            try:
                Label.learn(labels)
            except ValueError as error:
                effect = (
                    "leaves those rows out, also of later tables that have this column. The limits then hold "
                    "only for people like those who have a label"
                )
                yield Fault(error, dropping(request, labels, is_missing, effect), otherwise)
        if is_missing.all():
            return
        labels = labels[~is_missing]
        if request.label_use == "any" and request.positive is None and is_number(labels):
            Label.of_number(labels)
            return
        Label.learn(labels)
        otherwise = NEEDS_A_CHOICE
        Label.learn(labels, request.positive)
    except ValueError as error:
        yield Fault(error, otherwise=otherwise)


def group_faults(request: Request, sensitive: pd.DataFrame, frame: pd.DataFrame) -> Iterator[Fault]:
    """The sizes are those that the groups would have once each column is mended."""
    attributes, per_row = [], []
    is_kept, is_exact = np.ones(len(sensitive), dtype=bool), request.continuous is None
    for name in sensitive.columns:
        column = sensitive[name]
        try:
            attribute, levels = _levels(request, column)
        except ValueError as error:
            remedy = _cut(error) or rereading(request, error, frame.assign(**{name: column}), name)
            yield Fault(error, remedy, request.needs_an_edit)
            is_exact = False
            try:
                mended = request.amended(remedy) if remedy else request
                attribute, levels = _levels(mended, _in_one_spelling(column))
            except ValueError:
                continue
        is_missing = levels == attribute.missing_level
        try:
            if not request.keep_missing:
                refuse_missing(attribute, levels)
        except ValueError as error:
            if is_missing.sum() < MIN_GROUP_ROWS:
                is_kept &= ~is_missing
                yield Fault(error, dropping(request, column, is_missing, _LEFT_OUT), request.needs_an_edit)
            else:
                yield Fault(error, None if is_missing.all() else _AS_A_GROUP, request.needs_an_edit)
        attributes.append(attribute)
        per_row.append(levels)
    if attributes and is_kept.any():
        groups, group_of_row = Groups.of(attributes, [levels[is_kept] for levels in per_row])
        yield from _size_faults(request, groups, group_of_row, sensitive[is_kept], is_exact)


def _levels(request: Request, column: pd.Series[Any]) -> tuple[Attribute, NDArray[np.int64]]:
    cells = Cells.read(column, str(column.name))
    attribute = stated_attribute(cells.name, request.cuts, request.continuous) or Attribute.from_values(cells)
    return attribute, attribute.encode(cells)


def _cut(error: ValueError) -> Remedy | None:
    for option in options_in(error):
        if option.name == "cuts":
            effect = (
                f"cuts at the median. The limits then compare only '{option.value} or under' with 'over "
                f"{option.value}', and protect no finer difference in {option.column!r}"
            )
            return Remedy((option,), effect)
    return None


def _in_one_spelling(column: pd.Series[Any]) -> pd.Series[Any]:
    """With all values that have two spellings as one, so that a rare spelling is not taken for a group."""
    cells = Cells.read(column, str(column.name))
    if not (alike := same_in_two_spellings(cells.keys)):
        return column
    return column.astype(object).mask(
        cells.per_row(np.isin(cells.keys, alike), False), f"({'/'.join(alike)})"
    )


def _size_faults(
    request: Request, groups: Groups, group_of_row: NDArray[np.int64], sensitive: pd.DataFrame, is_exact: bool
) -> Iterator[Fault]:
    sizes = np.bincount(group_of_row)
    try:
        if is_exact or len(groups) > 1:
            groups.check_number()
    except ValueError as error:
        yield Fault(error)
        return
    try:
        if request.small_groups == "refuse":
            groups.check_sizes(sizes)
    except ValueError as error:
        is_small, remedy = sizes < MIN_GROUP_ROWS, None
        if (~is_small).sum() >= 2 or not is_exact:
            remedy = _without_small_values(request, groups, is_small, group_of_row, sensitive)
            remedy = remedy or (_POOLED if request.may_pool else None)
        has_choice = len(groups.attributes) > 1 or bool(request.cuts)
        yield Fault(error, remedy, NEEDS_A_CHOICE if has_choice else request.needs_an_edit)


def _without_small_values(
    request: Request,
    groups: Groups,
    is_small: NDArray[np.bool_],
    group_of_row: NDArray[np.int64],
    sensitive: pd.DataFrame,
) -> Remedy | None:
    """Leave out the values that occur in small groups alone, unless pooling is needed anyway."""
    options: list[Option] = []
    is_left = is_small.copy()
    for attribute, levels in zip(groups.attributes, np.array(groups.levels).T, strict=True):
        is_rare = ~np.isin(levels, levels[~is_small])
        if not attribute.keys:  # A range of numbers is mended by moving the cut.
            is_rare &= levels == attribute.missing_level
        remedy = dropping(request, sensitive[attribute.name], is_rare[group_of_row], _LEFT_OUT)
        if remedy is not None and (is_rare & is_left).any():
            options += remedy.options
            is_left &= ~is_rare
    return Remedy(tuple(options), _LEFT_OUT) if options and not (is_left.any() and request.may_pool) else None
